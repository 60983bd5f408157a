#!/bin/bash -l
# Install mlipflow on LUMI from this checkout, and download the reference studies' inputs.
#   deployments/lumi-setup.sh /scratch/project_465000000/mlipflow
# MLIPFLOW_SIF names another image than the newest; PYTHON another Python (3.11 or later) for the driver.
set -euo pipefail
root=$(realpath -m "${1:?give a folder in the scratch space of your project}")
checkout=$(realpath "$(dirname "$0")/..")
mkdir -p "$root"

module use /appl/local/laifs/modules
module load lumi-aif-singularity-bindings
image=$(realpath -e "${MLIPFLOW_SIF:-/appl/local/laifs/containers/lumi-multitorch-latest.sif}")

# The cases: on top of the container's own ROCm torch.
singularity run "$image" python -m venv --system-site-packages "$root/cases"
singularity run "$image" "$root/cases/bin/python" -m pip install --no-compile "$checkout"

# The driver and the Dask workers: outside the container, where Slurm's commands work, and without torch.
[ -n "${PYTHON:-}" ] || module load cray-python
"${PYTHON:-python3}" -m venv "$root/driver"
"$root/driver/bin/python" -m pip install --no-compile -r "$checkout/requirements/driver.txt"
"$root/driver/bin/python" -m pip install --no-compile --no-deps "$checkout"

{
    printf 'export MLIPFLOW_HOME=%q\n' "$root/home"
    printf 'export MLIPFLOW_SIF=%q\n' "$image"
    printf 'export MLIPFLOW_VENV=%q\n' "$root/cases"
    printf 'source %q\n' "$root/driver/bin/activate"
} > "$root/env.sh"
echo "In each new shell: source $root/env.sh"

# shellcheck source=/dev/null
source "$root/env.sh"
mlipflow prefetch
