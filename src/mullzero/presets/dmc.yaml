# DeepMind Control from states, with EfficientZero V2's settings. It needs a GPU.
# Choose the task with env.id=walker-walk.
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 2
  reward_scale: 1
budget:
  updates_per_step: 1
  warmup_steps: 2_000
  offline_updates: 20_000
model:
  latent_size: 128
  hidden_size: 256
  encoder_layers: 0
  blocks: 2
  action_embedding: 64
  normalization: batch
  head_blocks: 1
  head_layers: 2
  projector_layers: 2
  projector_size: 512
  projection_size: 128
  predictor_size: 512
  value_limit: 299
  reward_limit: 2
  reward_atoms: 51
search:
  simulations: 32
  q_normalization: tree
  q_range_floor: 0.01
targets:
  discount: 0.994009  # 0.997 for each simulator step
  td_steps: 5
  value: mixed
  mixed_start_updates: 40_000
  mixed_min_age: 20_000
  absorbing: false
loss:
  entropy_draws: 1024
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
  optimizer: adam
  learning_rate: 3e-4
  weight_decay: 2e-5
  schedule: step
  decay_updates: 300_000
  checkpoint_seconds: 60
evaluator:
  weights_interval: 5_000
