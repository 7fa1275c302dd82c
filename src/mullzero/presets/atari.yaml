# Atari 100k, with EfficientZero V2's settings. It needs a GPU. Choose the game with env.id=Alien.
# The frame skip, stack, size and episode rules come with any Atari id.
preset: _paper
env:
  family: atari
  id: Pong
model:
  channels: 64
  head_channels: 16
  action_embedding: 16
  action_planes: index
  head_size: 32
  projector_size: 1024
  projection_size: 1024
  predictor_size: 256
  value_prefix: true
  lstm_size: 512
  value_limit: 58705.58  # 300 once compressed, so that the atoms are the integers
  reward_limit: 11741.116  # the same, for a prefix of five
  value_atoms: 601
  reward_atoms: 601
  hidden_size: 64
  encoder_layers: 1
  head_layers: 1
search:
  candidates: 4  # EfficientZero V2 takes 8 for games with 16 actions or more
  simulations: 16
targets:
  discount: 0.988054  # 0.997 for each frame
loss:
  consistency_weight: 5
  augmentation: true
learner:
  optimizer: sgd
  learning_rate: 0.2
  weight_decay: 1e-4
evaluator:
  weights_interval: 10_000
