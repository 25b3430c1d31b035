# shellcheck shell=bash disable=SC2034
# Debian 13 with what it takes to build kernel modules.
parent=debian13
build() {
    install_inside linux-headers-amd64 dkms
}
