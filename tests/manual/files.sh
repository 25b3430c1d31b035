#!/usr/bin/env bash
# Makes the files that the manual's commands name, from the small GPU image in ./root.
set -euo pipefail
repo=$(dirname "$0")/../..

# copies FILE NAME...
copies() { for name in "${@:2}"; do ln -s "$PWD/$1" "$name"; done; }

mkdir -p bin docs scripts target/debug ofed inbox pinned floating reports
copies root image ofed.root inbox.root trainer ROOT HOST
tar -C root -czf root.tar.gz .
mke2fs -q -t ext4 -d root DISK.raw 32M
qemu-img convert -O vpc -o subformat=fixed,force_size DISK.raw image.vhd
copies DISK.raw good.img next.img
copies image.vhd base-image.vhd old.vhd new.vhd DISK OLD NEW

umoci init --layout layout && umoci new --image layout:v1 && umoci insert --image layout:v1 root /
tar -C layout -cf trainer.tar .
mksquashfs root trainer.sqsh -quiet -no-progress
copies trainer.tar IMAGE

ln -s "$repo/boms" boms
ln -s "$repo/tests/fuzz/seeds/listing/notes.txt" release-notes.txt
ln -s "$repo/tests/reports/logs/write.txt" write.log
for stack in ofed inbox; do ln -s "$repo/tests/fuzz/seeds/log/nccl.txt" $stack-nccl.log; done
for name in bom bom-ofed bom-inbox; do echo '{"schema": 1}' >$name.json; done
"$IMGVET" check root --output report.json --quiet
for copy in ofed inbox ofed-1 inbox-1 ofed/1 inbox/1 pinned/1 floating/1 reports/1; do cp report.json $copy.json; done

# Any verdict is a result here, but an error is not.
cat >bin/imgvet <<'SCRIPT'
#!/bin/sh
"$IMGVET" "$@"
status=$?
case $status in 1 | 3) exit 0 ;; *) exit $status ;; esac
SCRIPT

# The scripts that write pages do so in a copy, and the binary is built already.
cp "$repo"/scripts/{checks-page,schemas} scripts
cp -r "$repo/docs/schemas" docs
ln -s "$IMGVET" target/debug/imgvet
cat >bin/cargo <<'SCRIPT'
#!/bin/sh
case $1 in build) ;; run) shift 3 && exec "$IMGVET" "$@" ;; *) exit 1 ;; esac
SCRIPT
printf '#!/bin/sh\necho root\n' >scripts/image
chmod +x bin/* scripts/image
