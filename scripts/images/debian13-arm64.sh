# shellcheck shell=bash disable=SC2154
# Debian 13 for arm64, made with no arm64 program run: the packages are unpacked, and this machine's depmod indexes them.
build() {
    need_packages kmod
    # shellcheck disable=SC2016
    bootstrap trixie --variant=extract --architectures=arm64 --skip=essential/unlink \
        --include=base-files,dpkg,linux-image-arm64,rdma-core,ibverbs-providers \
        --extract-hook='mkdir -p "$1/var/lib/dpkg" && for deb in "$1"/var/cache/apt/archives/*.deb; do
            echo "Status: install ok installed" && dpkg-deb --field "$deb" && echo; done >"$1/packages"'
    mv "$root/packages" "$root/var/lib/dpkg/status"
    depmod -b "$root" "$(basename "$root"/usr/lib/modules/*)"
}
