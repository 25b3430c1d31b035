#!/usr/bin/env bash
# shellcheck source=tests/live/guests/common.sh
source "$(dirname "$0")/common.sh"

ip link add near type veth peer name far
interface near 192.0.2.1/24
interface far 198.51.100.1/24
ip route add 203.0.113.0/24 via 198.51.100.2 metric 7
keep bare setup
keep temporary json bench rdma --soft-roce near,far --pair near,far --duration 300ms
keep after-temporary setup

rdma link add rxe0 type rxe netdev near
rdma link add rxe1 type rxe netdev far
keep before setup
keep shared json bench rdma --pair rxe0,rxe1 --duration 300ms --op write,read,send
keep after-shared setup
keep signal during terminate bench rdma --pair rxe0,rxe1 --duration 100s
keep after-signal setup
during kill_outright bench rdma --pair rxe0,rxe1 --duration 100s
keep after-kill setup
json bench gpu >/dev/null
keep after-next-run setup

ip route add default via 198.51.100.2
keep default-route json bench rdma --pair rxe0,rxe1
ip route delete default

rdma system set netns exclusive
keep before-exclusive setup
keep exclusive json check --stage bandwidth --pair rxe0,rxe1
keep after-exclusive setup
