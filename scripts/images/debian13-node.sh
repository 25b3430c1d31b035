# shellcheck shell=bash
# The small Debian 13 as a machine that others drive: Packer logs in over SSH, and Slurm starts jobs on it.
# shellcheck disable=SC2034
parent=debian13
build() {
    install_inside openssh-server sudo munge slurmctld slurmd slurm-client
    inside systemctl disable munge slurmctld slurmd
    inside useradd --create-home --shell /bin/bash builder
    echo builder:builder | inside chpasswd
    echo 'builder ALL=(ALL) NOPASSWD: ALL' | inside tee /etc/sudoers.d/builder
}
