# Atari, sized for a CPU. Choose the game with env.id=Breakout.
env:
  family: atari
  id: Pong
  image_size: 48
  grayscale: true
evaluator:
  weights_interval: 2_500
  episodes: 4
