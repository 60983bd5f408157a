# From the repository's root:
#   docker build -f docker/Dockerfile -t mlipflow .
# For a GPU, add --build-arg TORCH_INDEX=https://download.pytorch.org/whl/ followed by your platform, such as rocm7.1 or cu130.
ARG PYTHON_VERSION=3.11
FROM python:${PYTHON_VERSION}-slim

ARG TORCH_VERSION=2.13.0
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "${TORCH_INDEX}" "torch==${TORCH_VERSION}"

COPY . /opt/mlipflow
RUN pip install --no-cache-dir /opt/mlipflow \
    && useradd --create-home --uid 1000 mlipflow \
    && install -d -o mlipflow /work /cache

USER 1000
ENV MLIPFLOW_HOME=/cache \
    MLIPFLOW_WORKDIR=/work \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
WORKDIR /work
CMD ["mlipflow", "--help"]
