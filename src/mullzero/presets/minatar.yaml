# Miniature Atari games on 10×10 grids. Choose the game with env.id=Asterix.
env:
  family: minatar
  id: Breakout
  eval_max_episode_steps: 3_000  # Freeway lasts 2,500
budget:
  warmup_steps: 2_000
model:
  flatten_images: true  # each cell is then standardised, so that a lone ball stands out
  hidden_size: 128
  latent_size: 128
  value_limit: 100
  reward_limit: 10
  reward_atoms: 21
search:
  simulations: 8
  # Q values move the policy in proportion: noise hardly at all, a fatal mistake a long way.
  q_range_floor: 4
  c_scale: 0.5
  batch_rounds: true
targets:
  td_steps: 8
  unroll_steps: 3
loss:
  value_weight: 2
  discrete_entropy_weight: 0.5
reanalyzer:
  weights_interval: 200
  weights_lag: false
actor:
  environments: 16
learner:
  batch_size: 128
  learning_rate: 1.5e-3
  weight_decay: 0.3  # against learning each screen by heart
  schedule: cosine
evaluator:
  weights_interval: 1_500
  episodes: 30
