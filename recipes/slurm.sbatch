#!/bin/bash
# Trains on 2 hosts with 4 GPUs each, and continues in the same folder when it is requeued:
#
#   sbatch recipes/slurm.sbatch RECIPE FOLDER [KEY=VALUE...]
#
# A step needs a micro-batch for each task: batch.global / batch.micro must be 8 or more.
# docs/clusters.md has the rest.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
# Not --gpus-per-task, which can hide the tasks' GPUs from each other, and then NCCL fails.
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, the tasks save a checkpoint and stop.
#SBATCH --signal=TERM@120

set -euo pipefail
recipe=${1:?give a recipe}
folder=${2:?give a run folder}
shift 2

# Some versions of srun do not inherit --cpus-per-task.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    lockstep run "$recipe" "$@" --out "$folder" --resume
