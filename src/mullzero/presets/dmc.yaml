# DeepMind Control from states, with EfficientZero V2's settings. It needs a GPU.
# Choose the task with env.id=walker-walk.
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 2
  reward_scale: 1
  crash_rate: 0
budget:
  updates_per_step: 1
  warmup_steps: 2_000
  offline_updates: 20_000
model:
  latent_size: 128
  scalar_head: categorical
  hidden_size: 256
  encoder_layers: 0
  blocks: 2
  action_embedding: 64
  normalization: batch
  head_blocks: 1
  head_layers: 2
  consistency: projected
  projector_layers: 2
  projector_size: 512
  projection_size: 128
  predictor_size: 512
  value_limit: 299
  reward_limit: 2
  reward_atoms: 51
  image_state: grid
  dynamics_layers: 1
  gated_dynamics: false
  state_norm: false
  value_atoms: 51
search:
  simulations: 32
  q_normalization: tree
  q_range_floor: 0.01
  candidates: 16
  batch_rounds: false
  uniform_prior: 0
  c_scale: 0.1
  widened_fraction: 0.75
  std_magnification: 3
targets:
  discount: 0.994009  # 0.997 for each simulator step
  unroll_steps: 5
  td_steps: 5
  value: mixed
  mixed_start_updates: 40_000
  mixed_min_age: 20_000
  absorbing: false
  returns: n_step
  gae_lambda: 0.95
  final_lambda: null
loss:
  entropy_draws: 1024
  value_weight: 0.5
  reward_weight: 1
  consistency_weight: 2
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
  optimizer: adam
  learning_rate: 3e-4
  weight_decay: 2e-5
  schedule: step
  decay_updates: 300_000
  checkpoint_seconds: 60
  decay_matrices_only: false
  average_updates: 1
evaluator:
  weights_interval: 5_000
