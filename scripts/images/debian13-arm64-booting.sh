# shellcheck shell=bash disable=SC2034,SC2154
# The arm64 image with systemd and GRUB unpacked into it, and an initramfs that mounts its root.
parent=debian13-arm64
build() {
    local kernel top=$root root=$root/extra
    kernel=$(basename "$top"/usr/lib/modules/*)
    bootstrap trixie --variant=extract --architectures=arm64 \
        --include=base-files,base-passwd,busybox-static,coreutils,dash,iproute2,kmod,mount,systemd-sysv,udev,util-linux \
        --include=grub-efi-arm64-signed,shim-signed
    rm -r "${root:?}/var"
    cp -an "$root/." "$top/"
    rm -r "$root"
    cd "$top" || return
    cp usr/share/base-passwd/passwd.master etc/passwd
    cp usr/share/base-passwd/group.master etc/group
    echo 0123456789abcdef0123456789abcdef >etc/machine-id

    mkdir -p initramfs/{dev,root,"lib/modules/$kernel"}
    cp usr/bin/busybox initramfs/
    {
        echo '#!/busybox sh'
        echo '/busybox mount -t devtmpfs dev /dev'
        for module in $(modprobe -C /dev/null -d . -S "$kernel" --show-depends -a nvme crc32c_generic ext4 |
            awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
            unpacked=/lib/modules/$kernel/$(basename "$module" .xz)
            xz -dc "$module" >"initramfs$unpacked"
            echo "/busybox insmod $unpacked"
        done
        echo 'until /busybox mount -t ext4 /dev/nvme?n1p2 /root; do /busybox sleep 1; done'
        echo 'exec /busybox switch_root /root /sbin/init'
    } >initramfs/init
    chmod +x initramfs/init
    (cd initramfs && find . | cpio -o -H newc | zstd) >"boot/initrd.img-$kernel"
    rm -r initramfs
}
