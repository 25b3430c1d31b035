#!/usr/bin/env bash
# Runs inside an image. Installs modules that load and modules that cannot, and DKMS packages in each state.
# shellcheck disable=SC2016
set -euo pipefail
cd "$(dirname "$0")"
kernel=$(basename /lib/modules/*)

# build NAME SOURCE WANTED SYMVERS
build() {
    mkdir "$1"
    cp "$2" "$1/$1.c"
    printf 'obj-m := %s.o\nccflags-y := -DWANTED=%s\n' "$1" "$3" >"$1/Kbuild"
    echo -n "$4" >"$1/known.symvers"
    make -s -C "/lib/modules/$kernel/build" M="$PWD/$1" KBUILD_EXTRA_SYMBOLS="$PWD/$1/known.symvers" KBUILD_MODPOST_WARN=1
    install -D -m 644 -t "/lib/modules/$kernel/updates" "$1/$1.ko"
}

# edit NAME EXPRESSION: a copy of own_good with some bytes changed. The names are of one length.
edit() { perl -0777 -pe "s/own_good/$1/g; $2" own_good/own_good.ko >"/lib/modules/$kernel/updates/$1.ko"; }

build own_exporter exporter.c none ''
known=$(cat own_exporter/Module.symvers)$'\n'
build own_good user.c own_value "$known"
build own_unversioned user.c own_value ''
build own_stale user.c own_value "0x12345678${known:10}"
build own_orphan user.c own_other "${known/own_value/own_other}"
edit own_twin 's/vermagic=\d/vermagic=0/'
edit own_opts 's/(vermagic=\S+) SMP/$1 XYZ/'
edit own_abi_ 's/(?s).(.{7}module_layout\0{40})/\x01$1/'
edit own_prop 's/license=Dual/license=Mine/'
edit own_stop ''
echo 'install own_stop /bin/false' >/etc/modprobe.d/own.conf

for state in add build install; do
    mkdir "/usr/src/own-$state-1"
    sed "s/own_value/own_$state/" exporter.c >"/usr/src/own-$state-1/dkms_$state.c"
    echo "obj-m := dkms_$state.o" >"/usr/src/own-$state-1/Kbuild"
    printf '%s\n' "PACKAGE_NAME=own-$state" PACKAGE_VERSION=1 "BUILT_MODULE_NAME[0]=dkms_$state" \
        'DEST_MODULE_LOCATION[0]=/updates' >"/usr/src/own-$state-1/dkms.conf"
    dkms "$state" "own-$state/1" -k "$kernel"
done
depmod "$kernel"
