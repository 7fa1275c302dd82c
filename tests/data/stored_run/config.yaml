seed: 0
env:
  id: CartPole-v1
  family: null
  kwargs: {}
  action_repeat: 1
  frame_stack: 1
  max_episode_steps: null
  eval_max_episode_steps: null
  image_size: null
  grayscale: false
  pixels: false
  clip_rewards: false
  end_on_life_loss: false
  reward_scale: null
start:
  weights: null
  data: null
budget:
  env_steps: 300
  target_return: null
  updates_per_step: 0.25
  warmup_steps: 100
  offline_updates: 0
pace:
  scheme: paced
  slack: 16
  round_steps: 200
  round_offset: 0
  round_sweep: false
  publish_seconds: null
model:
  factory: null
  flatten_images: false
  latent_size: 16
  hidden_size: 16
  encoder_layers: 1
  blocks: 0
  normalize_observations: true
  channels: 16
  conv_blocks: 1
  downsample: auto
  head_channels: 4
  action_planes: one_hot
  action_embedding: null
  normalization: layer
  state_norm: false
  head_blocks: 0
  head_layers: 1
  head_size: null
  policy_head_size: null
  value_heads: 1
  projector_layers: 1
  projector_size: null
  projection_size: null
  predictor_size: null
  value_prefix: false
  prefix_horizon: 5
  lstm_size: 64
  scalar_head: categorical
  value_limit: 101.0
  reward_limit: 1.0
  value_atoms: 51
  reward_atoms: 5
search:
  algorithm: gumbel
  simulations: 4
  candidates: 16
  batch_rounds: true
  q_normalization: node
  q_range_floor: 1.0
  c_visit: 50.0
  c_scale: 0.1
  puct_c_init: 1.25
  puct_c_base: 19652.0
  dirichlet_alpha: 0.3
  dirichlet_fraction: 0.25
  widened_fraction: 0.75
  std_magnification: 3.0
  inner_candidates: 2
targets:
  discount: 0.99
  unroll_steps: 5
  value: sarsa
  returns: n_step
  td_steps: 5
  gae_lambda: 0.95
  gae_max_steps: 15
  aging_steps: null
  mixed_start_updates: 30000
  mixed_min_age: 5000
  absorbing: true
loss:
  value_weight: 4.0
  policy_weight: 1.0
  reward_weight: 1.0
  consistency_weight: 2.0
  entropy_weight: 0.05
  entropy_draws: 8
  iql_weight: null
  continuous_policy: auto
  augmentation: false
  augmentation_shift: 4
  augmentation_intensity: 0.05
actor:
  device: auto
  precision: auto
  batch_limit: 2048
  replicas: 1
  environments: 2
  weights_interval: 20
  random_warmup: true
  temperatures:
  - - 0.0
    - 1.0
  - - 0.5
    - 0.5
  - - 0.75
    - 0.25
replay:
  capacity: 200000
  window: null
  alpha: 0.0
  beta: 0.4
  min_weight: 0.1
  lease_seconds: 10.0
reanalyzer:
  device: auto
  precision: auto
  batch_limit: 2048
  replicas: 1
  ratio: 1.0
  reuse: true
  weights_interval: 50
  weights_lag: false
learner:
  optimizer: adamw
  learning_rate: 0.002
  weight_decay: 0.0001
  momentum: 0.9
  max_gradient_norm: 5.0
  rate_warmup: 0.01
  schedule: constant
  decay_updates: 100000
  decay_factor: 0.1
  device: auto
  batch_size: 16
  credits: 8
  checkpoint_updates: 10000
  checkpoint_seconds: 10.0
  checkpoints_kept: 3
  replicas: 1
  async_gradients: false
  max_staleness: 8
evaluator:
  device: auto
  precision: auto
  batch_limit: 2048
  weights_interval: 100
  episodes: 2
  confirm_episodes: 100
watchdog:
  stall_seconds: 300.0
  max_restarts: 5
tls: null
