# shellcheck shell=bash disable=SC2034,SC2154
# A stand-in for an OFED image. It holds no code of OFED's: its modules and packages are Debian's own, marked as
# OFED marks its own. Its nvidia-peermem is NVIDIA's real one.
parent=debian12-peermem
build() {
    local kernel name module version=2507mlnx58-1.2507097 status=$root/var/lib/dpkg/status
    need_packages binutils
    kernel=$(basename "$root"/lib/modules/*)
    for name in ib_core ib_uverbs ib_umad ib_cm iw_cm rdma_cm rdma_ucm mlx5_core mlx5_ib; do
        module=$(find "$root/lib/modules/$kernel/kernel" -name "$name.ko")
        objcopy -O binary --only-section .modinfo "$module" "$root/tmp/modinfo"
        sed -z -i 's/^depends=/&mlx_compat,/; /^intree=/d' "$root/tmp/modinfo"
        objcopy --update-section ".modinfo=$root/tmp/modinfo" "$module" "$root/lib/modules/$kernel/updates/$name.ko"
    done
    inside depmod "$kernel"
    inside update-initramfs -u
    for name in rdma-core libibverbs1 ibverbs-providers librdmacm1 libibumad3; do
        sed -i "/^Package: $name\$/,/^\$/s/^Version: .*/Version: $version/" "$status"
    done
    printf '[Service]\nExecStart=/bin/true\n' >"$root/lib/systemd/system/openibd.service"
    mkdir -p "$root/etc/systemd/system/sysinit.target.wants"
    ln -s /lib/systemd/system/openibd.service "$root/etc/systemd/system/sysinit.target.wants/"
    for name in doca-ofed mlnx-ofed-kernel-modules; do
        printf '%s\n' "Package: $name" "Status: install ok installed" "Maintainer: none" "Architecture: amd64" \
            "Version: $version" "Description: a stand-in" "" >>"$status"
    done
}
