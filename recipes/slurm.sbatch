#!/bin/bash
# Trains on 2 hosts with 4 GPUs each. Near the time limit it saves and requeues itself, and after any
# requeue it continues in the same folder:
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
# This script gets SIGUSR2 two minutes before the time limit.
#SBATCH --signal=B:USR2@120

set -euo pipefail
recipe=${1:?give a recipe}
folder=${2:?give a run folder}
shift 2

# Some versions of srun do not inherit --cpus-per-task.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    lockstep run "$recipe" "$@" --out "$folder" --resume &
step=$!

# On SIGTERM the tasks save a checkpoint and stop. A run that finishes or fails meanwhile is over.
requeue() {
    scancel --signal=TERM "$SLURM_JOB_ID"
    local status=0
    wait "$step" || status=$?
    ((status < 128)) || scontrol requeue "$SLURM_JOB_ID"
    exit "$status"
}
trap requeue USR2
wait "$step"
