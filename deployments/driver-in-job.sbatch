#!/bin/bash
# The driver in a small CPU job, for sites whose compute nodes can't reach a login node. Cases still get their own jobs.
#   sbatch --account=project_465000000 driver-in-job.sbatch finetune study.toml --site lumi --account 465000000 --interface hsn0
#SBATCH --job-name=mlipflow-driver
#SBATCH --partition=small
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
set -euo pipefail

# The cases' jobs must not inherit this job's resources.
for name in "${!SLURM_@}"; do
    [ "$name" = SLURM_CONF ] || unset "$name"
done
# With exec, Slurm's SIGTERM reaches the driver, which then cancels its jobs.
exec mlipflow "$@" --runner slurm
