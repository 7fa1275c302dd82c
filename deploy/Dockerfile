# One image for every service. The base may be any Debian or Ubuntu whose Python is 3.11 or later.
ARG BASE_IMAGE=debian:12.12-slim

FROM ${BASE_IMAGE} AS base
ARG APT_PACKAGES=""
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates python3 python3-venv ${APT_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:/opt/mullzero/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

FROM base AS build
# Torch comes first and alone: it is most of the image, and an edit must not fetch it again.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --upgrade pip \
    && pip install --no-cache-dir --index-url "${TORCH_INDEX}" torch==2.13.0
ARG EXTRAS=""
ARG PIP_PACKAGES=""
COPY . /source
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install "/source${EXTRAS:+[$EXTRAS]}" ${PIP_PACKAGES}

FROM base
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /cache mullzero \
    && install --directory --owner mullzero --group mullzero /cache /data /secrets
COPY --from=build /opt/venv /opt/venv
COPY --chmod=755 deploy/bin /opt/mullzero/bin
COPY --chmod=644 deploy/default.yaml /opt/mullzero/default.yaml
# Numba compiles for the processor that it finds, so kernels are cached on a volume, not built in.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /work
CMD ["mullzero", "--help"]
