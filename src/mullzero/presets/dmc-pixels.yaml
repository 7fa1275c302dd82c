# DeepMind Control from pixels, with EfficientZero V2's settings. It needs a GPU.
preset: dmc
env:
  pixels: true
  image_size: 96
  frame_stack: 4
budget:
  env_steps: 200_000
model:
  channels: 64
  head_channels: 16
  action_embedding: 16
  head_layers: 1
  head_size: 32
  policy_head_size: 64
  projector_size: 1024
  projection_size: 1024
  predictor_size: 256
targets:
  discount: 0.9801  # 0.99 for each simulator step
loss:
  entropy_weight: 0.005
  augmentation: true
actor:
  replicas: 2
learner:
  optimizer: sgd
  learning_rate: 0.2
  weight_decay: 1e-4
  decay_updates: 100_000
