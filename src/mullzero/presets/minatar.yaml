# Miniature Atari games on 10×10 grids. Choose the game with env.id=Asterix.
env:
  family: minatar
  id: Breakout
budget:
  warmup_steps: 2_000
model:
  flatten_images: true
  hidden_size: 128
  latent_size: 128
  value_limit: 100
  reward_limit: 10
  reward_atoms: 21
search:
  simulations: 8
  batch_rounds: true
targets:
  td_steps: 5
actor:
  environments: 16
learner:
  batch_size: 128
  schedule: cosine
evaluator:
  weights_interval: 1_500
  episodes: 30
