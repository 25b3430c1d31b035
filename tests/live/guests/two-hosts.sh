#!/usr/bin/env bash
# Runs on both ends of a cable. The one whose /root/side says 1 listens.
# shellcheck source=tests/live/guests/common.sh
source "$(dirname "$0")/common.sh"

side=$(cat /root/side)
modprobe virtio_net
interface eth0 "192.0.2.$side/24"
rdma link add rxe0 type rxe netdev eth0
export IMGVET_TOKEN=shared
meet=(--connect 192.0.2.1 --wait 600s)
((side != 1)) || meet=(--listen 192.0.2.1 --wait 600s)

keep bench json bench rdma "${meet[@]}" --duration 200ms --size 4KiB --op write,read,send --metric bandwidth,bidirectional,latency
echo '{"schema": 1, "floors": [{"measurement": "rdma.read", "topology": "two-host", "size": "4 KiB", "duration": "200ms", "min": "1 Tb/s"}]}' >profile.json
keep floor json check --stage bandwidth --profile profile.json "${meet[@]}"

pull_cable() { ip link set eth0 down; }
if ((side == 1)); then
    during kill_outright bench rdma "${meet[@]}"
    keep link-down during true bench rdma "${meet[@]}" --timeout 30s
else
    keep peer-dies during true bench rdma "${meet[@]}" --duration 100s
    keep link-down during pull_cable bench rdma "${meet[@]}" --duration 100s --op send
fi
