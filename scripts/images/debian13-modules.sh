# shellcheck shell=bash disable=SC2034,SC2154
# Debian 13 with small modules of our own, some of which cannot load, and the grub.cfg of the real grub-mkconfig.
parent=debian13-headers
build() {
    cp -r "$repo/tests/modules/linking" "$root/usr/src/"
    inside /usr/src/linking/build.sh
    install_inside grub2-common
    # There is no disk to probe.
    printf '#!/bin/sh\ncase $* in *=device*) echo /dev/null ;; *=fs\\ * | *=fs) echo ext2 ;; esac\n' >"$root/usr/sbin/grub-probe"
    mkdir -p "$root/boot/grub"
    echo 'GRUB_CMDLINE_LINUX="iommu.passthrough=1"' >>"$root/etc/default/grub"
    inside grub-mkconfig -o /boot/grub/grub.cfg
}
