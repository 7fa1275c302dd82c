# DeepMind Control from states, with EfficientZero V2's settings. It needs a GPU.
# Choose the task with env.id=walker-walk.
preset: _paper
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 2
model:
  latent_size: 128
  hidden_size: 256
  encoder_layers: 0
  blocks: 2
  action_embedding: 64
  head_layers: 2
  projector_size: 512
  projection_size: 128
  predictor_size: 512
  value_limit: 299
  reward_limit: 2
  reward_atoms: 51
  value_atoms: 51
search:
  simulations: 32
  candidates: 16
targets:
  discount: 0.994009  # 0.997 for each simulator step
  mixed_start_updates: 40_000
  mixed_min_age: 20_000
loss:
  entropy_draws: 1024
  consistency_weight: 2
learner:
  optimizer: adam
  learning_rate: 3e-4
  weight_decay: 2e-5
  decay_updates: 300_000
evaluator:
  weights_interval: 5_000
