# One image for every service. The base may be any Debian or Ubuntu whose Python is 3.11 or later.
ARG BASE_IMAGE=debian:12.12-slim

# An image's history records the arguments of its stages, and a mirror's address may hold a password.
# So those go only to `mirror` and `build`, which are left behind.
FROM ${BASE_IMAGE} AS mirror
ARG APT_MIRROR=""
RUN [ -z "${APT_MIRROR}" ] || find /etc/apt -name '*.list' -o -name '*.sources' \
    | xargs sed -E -i "s#https?://[^/]*(debian.org|ubuntu.com)#${APT_MIRROR%/}#"

FROM ${BASE_IMAGE} AS base
ARG APT_PACKAGES=""
# On a GPU, torch.compile builds its launcher with a C compiler.
ARG CUDA_EXTRA=""
RUN --mount=type=bind,from=mirror,source=/etc/apt,target=/mirror \
    apt-get -o Dir::Etc=/mirror update \
    && DEBIAN_FRONTEND=noninteractive apt-get -o Dir::Etc=/mirror install --yes \
        --no-install-recommends ca-certificates python3 python3-venv ${APT_PACKAGES} \
        ${CUDA_EXTRA:+gcc libc6-dev python3-dev} \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:/opt/mullzero/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/nvidia/bin

FROM base AS build
ARG PIP_INDEX_URL=""
ARG PIP_EXTRA_INDEX_URL=""
ARG PIP_TRUSTED_HOST=""
# Torch comes first and alone: it is most of the image, and an edit must not fetch it again.
ARG TORCH_INDEX=""
ARG DEFAULT_TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY deploy/install-torch /install-torch
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --upgrade pip \
    && PIP_NO_CACHE_DIR=1 sh /install-torch
ARG EXTRAS=""
ARG CUDA_EXTRA=""
ARG PIP_PACKAGES=""
COPY . /source
RUN --mount=type=cache,target=/root/.cache/pip \
    pip install "/source[store${CUDA_EXTRA:+,$CUDA_EXTRA}${EXTRAS:+,$EXTRAS}]" ${PIP_PACKAGES}

FROM base
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /cache mullzero \
    && install --directory --owner mullzero --group mullzero /cache /data /secrets
COPY --from=build /opt/venv /opt/venv
COPY --chmod=755 deploy/bin /opt/mullzero/bin
COPY --chmod=644 deploy/default.yaml /opt/mullzero/default.yaml
# Numba compiles for the processor that it finds, so kernels are cached on a volume, not built in.
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba PYTHONUNBUFFERED=1
# GKE mounts the GPU's driver here, and leaves it to the image to look.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001:10001
WORKDIR /work
CMD ["mullzero", "--help"]
