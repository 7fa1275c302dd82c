# Atari 100k, with EfficientZero V2's settings. It needs a GPU. Choose the game with env.id=Alien.
# The frame skip, stack, size and episode rules come with any Atari id.
env:
  family: atari
  id: Pong
  reward_scale: 1
  crash_rate: 0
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
  consistency: projected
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
  image_state: grid
  hidden_size: 64
  encoder_layers: 1
  dynamics_layers: 1
  gated_dynamics: false
  state_norm: false
  head_layers: 1
  scalar_head: categorical
search:
  candidates: 4  # EfficientZero V2 takes 8 for games with 16 actions or more
  q_normalization: tree
  q_range_floor: 0.01
  simulations: 16
  batch_rounds: false
  uniform_prior: 0
  c_scale: 0.1
  widened_fraction: 0.75
  std_magnification: 3
targets:
  discount: 0.988054  # 0.997 for each frame
  unroll_steps: 5
  td_steps: 5
  value: mixed
  absorbing: false
  returns: n_step
  gae_lambda: 0.95
  final_lambda: null
loss:
  consistency_weight: 5
  augmentation: true
  value_weight: 0.5
  reward_weight: 1
actor:
  environments: 4
  weights_interval: 100
  random_warmup: false
  exploration: 0
replay:
  alpha: 1
  beta: 1
reanalyzer:
  weights_interval: 200
  ratio: 1
  weights_lag: true
learner:
  batch_size: 256
  optimizer: sgd
  learning_rate: 0.2
  schedule: step
  checkpoint_seconds: 60
  weight_decay: 1e-4
  decay_matrices_only: false
  average_updates: 1
evaluator:
  weights_interval: 10_000
