# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up -d
# Gives each service with a network one of the host's NVIDIA GPUs, the next in turn.
x-cuda: &cuda
  image: mullzero:cuda

x-on-gpu: &on-gpu
  <<: *cuda
  entrypoint:
    - linger
    - take-gpu
    - mullzero
    - serve
    - --join=param_server:7070
    - --listen=0.0.0.0:7070
    - --metrics-listen=0.0.0.0:8000
    - --token-file=/secrets/token
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu, compute, utility]}]

x-may-use-gpu: &may-use-gpu
  <<: *on-gpu
  environment:
    MULLZERO_GPU_USE: light

services:
  param_server:
    <<: *cuda
    build:
      args:
        DEFAULT_TORCH_INDEX: https://download.pytorch.org/whl/cu130
        CUDA_EXTRA: ${MULLZERO_CUDA_EXTRA:-cuda}
  replay: *cuda
  actor: *may-use-gpu
  evaluator: *may-use-gpu
  learner: *on-gpu
  reanalyzer: *on-gpu
