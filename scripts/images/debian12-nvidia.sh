# shellcheck shell=bash
# Driver 535 on a kernel with no peer-memory API, so DKMS builds nvidia-peermem as a stub.
build() {
    bootstrap bookworm --include=linux-image-amd64,linux-headers-amd64,initramfs-tools,zstd,kmod \
        --include=nvidia-open-kernel-dkms,libcuda1,rdma-core,ibverbs-providers
}
