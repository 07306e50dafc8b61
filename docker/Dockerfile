# Three images, each a --target: slim (operators, gateway), runner (simulators) and torch (model, learner, strategist).
# The base may be any Debian or Ubuntu image with Python 3.11 or newer, and its venv module.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_CONSTRAINT=/src/requirements.lock
# The Helm chart installs a user's packages in /packages as a pod starts.
RUN python3 -m venv /opt/venv && site=$(echo /opt/venv/lib/python*/site-packages) \
    && echo "import site; site.addsitedir('/packages${site#/opt/venv}')" >$site/packages.pth
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY shared shared
COPY services services

FROM build AS build-slim
RUN /opt/venv/bin/pip install .

FROM build AS build-runner
# The extras of the benchmarks that you want. `alfworld` needs a base image with g++ and make.
ARG RUNNER_EXTRAS=twx,scienceworld,openenv
RUN /opt/venv/bin/pip install ".[${RUNNER_EXTRAS}]"

FROM build AS build-torch
# pip's arguments for torch. The default brings gigabytes of CUDA. For CPUs, give `torch --index-url` with
# PyTorch's CPU index, or the path of a wheel.
ARG TORCH=torch
RUN /opt/venv/bin/pip install ${TORCH} && /opt/venv/bin/pip install ".[train]"

FROM ${BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --no-log-init --create-home waystate \
    && apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:/packages/bin:$PATH PYTHONUNBUFFERED=1 HF_HUB_DISABLE_TELEMETRY=1
WORKDIR /home/waystate
# Something must reap what a killed simulator or agent had started.
ENTRYPOINT ["tini", "--", "waystate"]

FROM runtime AS runner
RUN apt-get update && mkdir -p /usr/share/man/man1 \
    && apt-get install -y --no-install-recommends default-jre-headless \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-runner /opt/venv /opt/venv
USER 10001

FROM runtime AS torch
# Without the system's OpenMP, Numba would start threads of its own beside torch's.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
# GKE mounts the NVIDIA driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# On CUDA, torch would send some products to Triton, which needs a C compiler, rather than to its own kernels.
ENV TORCH_DISABLE_NATIVE_JIT=1
COPY --from=build-torch /opt/venv /opt/venv
USER 10001

FROM runtime AS slim
COPY --from=build-slim /opt/venv /opt/venv
USER 10001
