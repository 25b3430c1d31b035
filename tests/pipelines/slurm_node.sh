#!/bin/bash
# One of two guests in a Slurm cluster. The first is the controller too, and submits the jobs.
# usage: slurm_node.sh 1|2
set -euo pipefail
number=$1

patiently() {
    for _ in $(seq 900); do if "$@"; then return; else sleep 1; fi; done
    tail -n 20 /var/log/slurm/*.log
    return 1
}

# Slurm's names for the nodes are no host's, and each host's own name leads to loopback, as on Debian.
hostname "host$number"
echo "127.0.0.1 localhost host$number" >/etc/hosts
modprobe -a virtio_net crc32_generic rdma_rxe rdma_ucm
ip link set lo up
ip address add "192.0.2.$number/24" dev eth0
ip link set eth0 up
rdma link add rxe_eth0 type rxe netdev eth0
systemctl --root=/ enable soft-roce@eth0

echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=host1(192.0.2.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=100
TCPTimeout=60
BatchStartTimeout=300
SlurmdTimeout=0
ReturnToService=2
PropagateResourceLimitsExcept=MEMLOCK
NodeName=gpu[01-02] NodeHostname=host[1-2] NodeAddr=192.0.2.[1-2]
PartitionName=all Nodes=ALL Default=YES
CONF
install -d -o munge /run/munge
runuser -u munge -- munged
ulimit -l unlimited

if ((number == 2)); then
    slurmd
    patiently test -e /tmp/finished
    sleep 5
    exit
fi

slurmctld
slurmd
both_are_idle() { [[ $(sinfo --noheader --states=idle --format=%D) == 2 ]]; }
patiently both_are_idle

cd /home/builder
as_user() { runuser -u builder -- "$@"; }
# The guests share no file system, so at first the second node's report is not there.
as_user sbatch --wait --nodes=2 --output=batch.log /opt/fleet.sbatch --profile soft-roce --wait 10m --timeout 5m ||
    echo "batch: exit $?"
sed 's/^/batch: /' batch.log
as_user srun --nodelist=gpu02 cat imgvet-1/gpu02.json >fetched
mv fetched imgvet-1/gpu02.json
for node in gpu01 gpu02; do echo "$node: $(tr -d '\n' <"imgvet-1/$node.json")"; done
echo "fleet: $(imgvet fleet imgvet-1 --format json | tr -d '\n')"
as_user srun --nodelist=gpu02 touch /tmp/finished
