#!/usr/bin/env bash
# sbatch train.sbatch DATA -o model.safetensors --config CONFIG
# One task, which starts a process per GPU. A requeued job resumes from its checkpoint.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=32
#SBATCH --mem=96G
#SBATCH --time=24:00:00
#SBATCH --requeue

exec wsi-pipeline train "$@"
