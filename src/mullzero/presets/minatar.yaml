# Miniature Atari games on 10×10 grids. Choose the game with env.id=Asterix.
env:
  family: minatar
  id: Breakout
  eval_max_episode_steps: 3_000  # Freeway lasts 2,500
evaluator:
  episodes: 30
