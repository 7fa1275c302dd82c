# Atari, sized for a CPU. Choose the game with env.id=Breakout.
env:
  family: atari
  id: Pong
  image_size: 48
  grayscale: true
  reward_scale: 1
budget:
  warmup_steps: 2_000
model:
  downsample: 3
  hidden_size: 128
  value_limit: 100
  reward_limit: 5
  reward_atoms: 21
search:
  simulations: 8
  candidates: 4
  batch_rounds: true
targets:
  discount: 0.98
  td_steps: 5
  unroll_steps: 3
actor:
  environments: 16
learner:
  batch_size: 32
evaluator:
  weights_interval: 2_500
  episodes: 4
