#!/usr/bin/env bash
# sbatch array.sbatch SLIDES RESULTS
# Every job gets the same list. Each takes the slides that no other holds, so no scheduler is needed.
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=24G
#SBATCH --time=08:00:00
#SBATCH --requeue

exec wsi-pipeline run "$1" -o "$2"
