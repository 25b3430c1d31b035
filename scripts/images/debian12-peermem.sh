# shellcheck shell=bash disable=SC2034,SC2154
# The driver built again with a peer-memory API in place, which gives NVIDIA's real nvidia-peermem.
parent=debian12-nvidia
build() {
    local kernel driver
    kernel=$(basename "$root"/lib/modules/*)
    driver=nvidia-current-open/$(basename "$root"/var/lib/dkms/nvidia-current-open/[0-9]*)
    cp -r "$repo/tests/modules/peer-memory" "$root/usr/src/"
    inside make -C "/lib/modules/$kernel/build" M=/usr/src/peer-memory modules
    install -D -m 644 -t "$root/lib/modules/$kernel/updates" "$root/usr/src/peer-memory/peer_memory.ko"
    install -D -m 644 -t "$root/usr/src/ofa_kernel/x86_64/$kernel" "$root/usr/src/peer-memory/Module.symvers"
    inside dkms build --force "$driver" -k "$kernel"
    inside dkms install --force "$driver" -k "$kernel"
}
