# shellcheck shell=bash disable=SC2034,SC2154
# Driver 550 on a floating 6.12 kernel. The DKMS build fails, and the root is kept as it was left.
parent=debian13-headers
build() {
    install_inside nvidia-open-kernel-dkms || [[ -d $root/var/lib/dkms/nvidia-current-open ]]
}
