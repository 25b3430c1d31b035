#!/bin/sh
# usage: inside.sh IMAGE SCRATCH OWNER COMMAND...
# Runs a command of the read-only IMAGE on SCRATCH's apt and dpkg state. Call it in a mount namespace of its own.
set -eu
image=$1 scratch=$2 owner=$3
shift 3
# A failure to get in must not pass for apt's own.
trap 'exit 99' EXIT
mount --bind -o ro "$image" "$image"
mount --rbind /dev "$image/dev"
mount -t proc proc "$image/proc"
for directory in tmp run var/cache var/log; do
    mount -t tmpfs tmpfs "$image/$directory"
done
mkdir -p "$image/var/cache/apt/archives/partial" "$image/var/log/apt" "$image/var/log/unattended-upgrades"
for directory in etc/apt var/lib/apt var/lib/dpkg srv; do
    mount --bind "$scratch/$directory" "$image/$directory"
done
status=0
chroot "$image" env -i PATH=/usr/sbin:/usr/bin LC_ALL=C "$@" || status=$?
chown -R "$owner" "$scratch/var"
trap - EXIT
exit $status
