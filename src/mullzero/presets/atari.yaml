# Atari 100k, with EfficientZero V2's settings. It needs a GPU. Choose the game with env.id=Alien.
# The frame skip, stack, size and episode rules come with any Atari id.
env:
  family: atari
  id: Pong
  reward_scale: 1
budget:
  updates_per_step: 1
  warmup_steps: 2_000
  offline_updates: 20_000
model:
  channels: 64
  head_channels: 16
  action_embedding: 16
  action_planes: index
  normalization: batch
  head_blocks: 1
  head_size: 32
  projector_layers: 2
  projector_size: 1024
  projection_size: 1024
  predictor_size: 256
  value_prefix: true
  lstm_size: 512
  value_limit: 58705.58  # 300 once compressed, so that the atoms are the integers
  reward_limit: 11741.116  # the same, for a prefix of five
  value_atoms: 601
  reward_atoms: 601
search:
  candidates: 4  # EfficientZero V2 takes 8 for games with 16 actions or more
  q_normalization: tree
  q_range_floor: 0.01
targets:
  discount: 0.988054  # 0.997 for each frame
  td_steps: 5
  value: mixed
  absorbing: false
loss:
  consistency_weight: 5
  augmentation: true
actor:
  environments: 4
  weights_interval: 100
  random_warmup: false
replay:
  alpha: 1
  beta: 1
reanalyzer:
  weights_interval: 200
learner:
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.2
  schedule: step
  checkpoint_seconds: 60
evaluator:
  weights_interval: 10_000
