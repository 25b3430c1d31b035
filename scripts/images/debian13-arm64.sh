# shellcheck shell=bash disable=SC2154
# Debian 13 for arm64, made with no arm64 program run: its packages are unpacked,
# then indexed and packed by this machine's tools.
build() {
    local kernel
    need_packages cpio kmod zstd
    # shellcheck disable=SC2016
    bootstrap trixie --variant=extract --architectures=arm64 --skip=essential/unlink \
        --include=base-files,debian-archive-keyring,dpkg,linux-image-arm64,rdma-core,ibverbs-providers \
        --extract-hook='mkdir -p "$1/var/lib/dpkg" && for deb in "$1"/var/cache/apt/archives/*.deb; do
            echo "Status: install ok installed" && dpkg-deb --field "$deb" && echo; done >"$1/packages"'
    mv "$root/packages" "$root/var/lib/dpkg/status"
    kernel=$(basename "$root"/usr/lib/modules/*)
    depmod -b "$root" "$kernel"
    cd "$root" && find usr/lib/modules -name 'mlx*' -o -name 'ib_*' | cpio -o -H newc | zstd >"boot/initrd.img-$kernel"
}
