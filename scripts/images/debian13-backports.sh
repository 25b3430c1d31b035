# shellcheck shell=bash
# Debian 13 with the backports kernel, whose Soft-RoCE works inside network namespaces; 6.12's does not.
# shellcheck disable=SC2034,SC2154
parent=debian13

build() {
    sed 's/ trixie / trixie-backports /' "$root/etc/apt/sources.list" >"$root/etc/apt/sources.list.d/backports.list"
    # scripts/guest brings its own initramfs, and making one here takes longer than all the rest.
    inside dpkg-divert --local --rename --add /usr/sbin/update-initramfs
    ln -s /usr/bin/true "$root/usr/sbin/update-initramfs"
    install_inside -t trixie-backports linux-image-amd64
}
