#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=00:10:00

# One torchrun for each node. Its two ranks share that node's eight CPUs and its task limit.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun crossload run torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node 2 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    ddp.py
