#!/usr/bin/env bash
# Lays a real Debian root's kernel, modules and libraries out as RHEL 9 does, and prints the kernel's release.
#
# usage: reshape.sh DEBIAN_ROOT NEW_ROOT
# The indexes, the loader's cache and the initramfs are made by the real depmod, ldconfig and dracut.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
from=$1
cd "$2"

# The new names are as long as the old, so that they can be replaced inside binaries.
debian=$(basename "$from"/lib/modules/*)
version=${debian%%[-+]*}
zeros=$(printf '%*s' $((${#debian} - ${#version} - 9)) '' | tr ' ' 0)
release=$version-2$zeros.x86_64
earlier=$version-1$zeros.x86_64
modules=usr/lib/modules/$release

# place FILE NEW_FILE RELEASE
place() {
    mkdir -p "$(dirname "$2")"
    xz -dcf "$1" | sed "s/vermagic=$debian/vermagic=$3/" | xz -0 --check=crc32 >"$2"
}

index=$from/lib/modules/$debian/modules
mapfile -t own < <(grep -E '^(updates/|[^:]*/(mlx5_ib|ib_umad|rdma_ucm)\.ko)' "$index.dep" | grep -oE 'kernel/[^: ]+' | sort -u)
for file in "${own[@]}"; do
    place "${index%/*}/$file" "$modules/${file%.xz}.xz" "$release"
done
cp "$index".{builtin,builtin.modinfo,order} "$modules"
cp "$from/boot/config-$debian" "$modules/config"
cp "$from/boot/vmlinuz-$debian" "$modules/vmlinuz"
symvers=$from/usr/src/linux-headers-$debian/Module.symvers
if [[ -f $symvers ]]; then
    cat "$symvers"
else
    # With no headers, what the kernel exports is what its own modules import from no other module.
    for file in "${own[@]}"; do modprobe --show-modversions "${index%/*}/$file"; done | sort -u |
        awk 'FNR == NR { theirs[substr($2, 8)]; next } !($2 in theirs) { print $0 "\tvmlinux\tEXPORT_SYMBOL\t" }' \
            "$index.symbols" -
fi | gzip -1 >"$modules/symvers.gz"

# A kmod package, built for an earlier kernel and linked into this one as weak-modules does it.
weak() {
    place "$1" "usr/lib/modules/$earlier/extra/kmod/$2.ko.xz" "$earlier"
    mkdir -p "$modules/weak-updates/kmod"
    ln -s "/lib/modules/$earlier/extra/kmod/$2.ko.xz" "$modules/weak-updates/kmod/"
}
umad=$(find "$modules" -name ib_umad.ko.xz)
weak "$(modinfo -b "$from" -k "$debian" -n ib_umad)" ib_umad
rm "$umad"

mkdir -p etc/{depmod.d,modprobe.d,modules-load.d} usr/{bin,lib64/libibverbs} boot/{grub2,loader/entries}
ln -s usr/lib64 lib64
echo 'search updates extra built-in weak-updates' >etc/depmod.d/dist.conf
libraries=$from/usr/lib/x86_64-linux-gnu
cp -a "$libraries"/{ld-linux*,lib{c,m,dl,rt,pthread,gcc_s,nl-3,nl-route-3,ibverbs,mlx5}.so.*} usr/lib64/
cp -a "$libraries"/libibverbs/libmlx5-rdmav*.so usr/lib64/libibverbs/
sed -i 's|/usr/lib/x86_64-linux-gnu/|/usr/lib64////////////////|' usr/lib64/libibverbs.so.1.*
install -D -m 644 -t etc/libibverbs.d "$from/etc/libibverbs.d/mlx5.driver"

for build in "$from"/var/lib/dkms/nvidia-current-open/[0-9]*; do
    driver=${build##*/}
    built=var/lib/dkms/nvidia/$driver/$release/x86_64/module
    for file in "$from/lib/modules/$debian"/updates/dkms/*; do
        name=$(basename "${file/-current-open./.}" .ko)
        place "$file" "$built/${name/-current-open/}.ko.xz" "$release"
    done
    install -D -m 644 -t "$modules/extra" "$built"/*
    install -D -m 644 /dev/stdin "usr/src/nvidia-$driver/dkms.conf" <<<"PACKAGE_NAME=nvidia"
    ln -s "/usr/src/nvidia-$driver" "var/lib/dkms/nvidia/$driver/source"
    ln -s "$driver/$release/x86_64" "var/lib/dkms/nvidia/kernel-$release-x86_64"
    weak "$from/lib/modules/$debian/updates/peer_memory.ko" peer_memory
    cp -a "$libraries"/nvidia/current/libcuda.so.* usr/lib64/
    install -D -m 644 -t "usr/lib/firmware/nvidia/$driver" "$from/lib/firmware/nvidia/$driver"/*
    echo 'blacklist nouveau' >etc/modprobe.d/nvidia.conf
    echo nvidia-peermem >etc/modules-load.d/nvidia-peermem.conf
done

# These two tools follow absolute links, so a private mount shows them the new modules at /lib/modules.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# shellcheck disable=SC2016
unshare --map-root-user --mount bash -ec 'mount -t overlay -o "lowerdir=$PWD/usr/lib:/usr/lib" overlay /usr/lib
    depmod -b "$PWD" -C "$PWD/etc/depmod.d" "$0"
    mount --bind usr/lib/modules /usr/lib/modules
    dracut --quiet --conf /dev/null --confdir "$1" --tmpdir "$1" --no-hostonly --kernel-only --gzip \
        --modules kernel-modules --drivers "mlx5_ib ib_umad" --include "$PWD/etc/modprobe.d" /etc/modprobe.d \
        "$PWD/boot/initramfs-$0.img" "$0"' "$release" "$scratch" >&2
touch usr/bin/dracut
echo /usr/lib64 >etc/ld.so.conf
ldconfig -r "$PWD"

machine=0123456789abcdef0123456789abcdef
for entry in "$release" "0-rescue-$machine"; do
    cp "$modules/vmlinuz" "boot/vmlinuz-$entry"
    cat >"boot/loader/entries/$machine-${entry%-"$machine"}.conf" <<ENTRY
title AlmaLinux ($entry) 9.4
version $entry
linux /vmlinuz-$entry
initrd /initramfs-$entry.img \$tuned_initrd
options root=LABEL=root ro crashkernel=1G-4G:192M iommu.passthrough=1 \$tuned_params
grub_users \$grub_users
ENTRY
done
printf '# GRUB Environment Block\nsaved_entry=%s\nboot_success=0\n####' "$machine-$release" >boot/grub2/grubenv
cat >boot/grub2/grub.cfg <<'GRUB'
set pager=1
if [ -f ${config_directory}/grubenv ]; then
  load_env -f ${config_directory}/grubenv
elif [ -s $prefix/grubenv ]; then
  load_env
fi
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set boot_once=true
else
   set default="${saved_entry}"
fi
set tuned_params=""
set tuned_initrd=""
if [ "${boot_counter}" -a "${boot_success}" = "0" ]; then
  if [ "${boot_counter}" = "0" -o "${boot_counter}" = "-1" ]; then
    set default=1
  fi
fi
search --no-floppy --label --set=root boot
if [ -z "${kernelopts}" ]; then
  set kernelopts="root=LABEL=root ro "
fi
insmod blscfg
blscfg
if [ "$grub_platform" = "efi" ]; then
  menuentry 'UEFI Firmware Settings' $menuentry_id_option 'uefi-firmware' {
    fwsetup
  }
fi
GRUB
echo "$release"
