#!/usr/bin/env bash
# shellcheck source=tests/live/guests/common.sh
source "$(dirname "$0")/common.sh"

ip link add roce0 type dummy
interface roce0 192.0.2.1/24
keep before setup
keep temporary json check --stage device,bandwidth --soft-roce roce0
keep after-success setup
keep error json bench rdma --soft-roce roce0,nothing0
keep after-error setup
keep signal during terminate bench rdma --soft-roce roce0 --duration 100s
keep after-signal setup
during kill_outright bench rdma --soft-roce roce0 --duration 100s
keep after-kill setup
json bench gpu >/dev/null
keep after-next-run setup

rdma link add rxe0 type rxe netdev roce0
keep profile json check --stage device,bandwidth --profile soft-roce
keep operations json bench rdma --duration 200ms --op write,read,send --metric bandwidth,bidirectional,message-rate,latency
keep qps json bench rdma --duration 200ms --qps 3 --size 1,100000

as_nobody() { setpriv --reuid nobody --regid nogroup --clear-groups prlimit "--memlock=$1" imgvet "${@:2}" --format json; }
keep ordinary as_nobody 8388608 check --stage device,bandwidth
keep low-memlock as_nobody 65536 bench rdma
keep no-user json check --stage device --as-user nosuchuser
chmod 600 /dev/infiniband/uverbs*
keep closed-node json check --stage device --profile soft-roce
chmod 666 /dev/infiniband/uverbs*
chmod 700 /dev/infiniband
keep closed-directory json check --stage device --as-user nobody
chmod 755 /dev/infiniband
mount -t tmpfs tmpfs /sys/fs
mkdir /sys/fs/selinux
echo 1 >/sys/fs/selinux/enforce
keep selinux json check --only device.access --as-user nobody
umount /sys/fs

modules=/lib/modules/$(uname -r)/kernel/drivers/infiniband
cp "$modules"/core/ib_umad.ko.xz "$modules"/sw/rxe/rdma_rxe.ko.xz
keep replaced-module json check --only device.modules

rm /etc/libibverbs.d/rxe.driver
keep no-provider json check --only 'device.verbs,bandwidth.rdma'
rm /usr/lib/*/libibverbs.so.1*
keep no-libibverbs json check --only 'device.verbs,device.cuda,bandwidth.*'
keep no-libcuda json bench gpu
