#!/usr/bin/env bash
# Trains on two nodes of eight GPUs, and carries on after pre-emption or a fault:
#
#   kerf compile MODEL --cluster h100:16 --batch 128 --seq 4096 -o model.kerf
#   sbatch examples/train.sbatch model.kerf out/ --weights MODEL --data tokens.npy --steps 10000
#
# All nodes must share these files, and have kerf-run on PATH. For an executable that was
# compiled for CPUs, ask for cores in place of GPUs, and give srun --mpi=pmix.
#
# This script has not been run under Slurm; docs/runtime.md says what has been tested.

#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ten minutes before the time limit, the ranks save and stop.
#SBATCH --signal=USR1@600

set -euo pipefail
executable=$1 folder=$2
shift 2

# NCCL's ranks meet at rank 0.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export NCCL_COMM_ID=$first_node:$((20000 + SLURM_JOB_ID % 10000))

# With --kill-on-bad-exit, the first rank that gives up ends all the others, stopped ones too.
exec srun --kill-on-bad-exit=1 kerf-run "$executable" "$@" \
  --save "$folder" --save-every 500 --resume "$folder" --timeout 10min
