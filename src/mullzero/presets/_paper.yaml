# EfficientZero V2's settings that are the same on all its benchmarks.
env:
  reward_scale: 1
  crash_rate: 0
budget:
  updates_per_step: 1
  warmup_steps: 2_000
  offline_updates: 20_000
model:
  outcomes: 0
  caution: 0
  predicts_ends: false
  normalization: batch
  head_blocks: 1
  consistency: projected
  projector_layers: 2
  image_state: grid
  dynamics_layers: 1
  gated_dynamics: false
  state_norm: false
  scalar_head: categorical
search:
  q_normalization: tree
  q_range_floor: 0.01
  batch_rounds: false
  uniform_prior: 0
  c_scale: 0.1
  widened_fraction: 0.75
  std_magnification: 3
targets:
  unroll_steps: 5
  td_steps: 5
  value: mixed
  absorbing: false
  returns: n_step
  gae_lambda: 0.95
  final_lambda: null
loss:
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
  schedule: step
  checkpoint_seconds: 60
  decay_matrices_only: false
  average_updates: 1
