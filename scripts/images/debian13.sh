# shellcheck shell=bash
# A small bootable Debian 13 with the inbox RDMA stack: the demo's image and the tests' guest.
build() {
    bootstrap trixie --include=linux-image-amd64,initramfs-tools,zstd,systemd-sysv,udev,kmod,iproute2 \
        --include=rdma-core,ibverbs-providers,ibverbs-utils,perftest,goss,busybox
}
