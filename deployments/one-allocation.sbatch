#!/bin/bash
# A whole study in one allocation, with up to six cases on each GPU. No job connects to any other.
#   sbatch --account=project_465000000 one-allocation.sbatch finetune study.toml
# Run `mlipflow prefetch` first. At the time limit, submit it again and it goes on.
#SBATCH --job-name=mlipflow-study
#SBATCH --partition=small-g
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=14
#SBATCH --mem=120G
#SBATCH --time=04:00:00
set -euo pipefail

program=(mlipflow)
if [ -n "${MLIPFLOW_SIF:-}" ]; then  # set by the env.sh of lumi-setup.sh
    module use /appl/local/laifs/modules
    module load lumi-aif-singularity-bindings
    MIOPEN_USER_DB_PATH=$(mktemp -d)
    export MIOPEN_USER_DB_PATH MIOPEN_CUSTOM_CACHE_DIR=$MIOPEN_USER_DB_PATH PYTHONNOUSERSITE=1
    program=(singularity run "$MLIPFLOW_SIF" "$MLIPFLOW_VENV/bin/mlipflow")
fi
exec "${program[@]}" "$@" --runner process
