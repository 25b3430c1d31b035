#!/bin/bash
#SBATCH --job-name=imgvet --exclusive --ntasks-per-node=1 --time=30
# usage: sbatch --nodes=N fleet.sbatch [OPTION OF imgvet check]...
# Submit it from a directory that all nodes share.
reports=imgvet-$SLURM_JOB_ID
IMGVET_TOKEN=$(head -c 32 /dev/urandom | base64)
export IMGVET_TOKEN

# One node's failure must not end the others' runs.
srun --kill-on-bad-exit=0 --wait=0 --output=none imgvet check --slurm "$reports" "$@"
imgvet fleet "$reports" --nodes "$SLURM_JOB_NODELIST" --output "$reports.html"
