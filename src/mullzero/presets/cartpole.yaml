# Balance a pole: the quickest way to see it learn.
env:
  id: CartPole-v1
budget:
  env_steps: 10_000
  target_return: 475
model:
  value_limit: 335
  reward_limit: 1
  reward_atoms: 5
search:
  simulations: 8
  q_range_floor: 1
  batch_rounds: true
targets:
  discount: 0.997  # a drift off the track takes hundreds of steps
  td_steps: 30
  # Early policies' returns make every state off the latest one's path look bad, so it never leaves.
  value: max
loss:
  value_weight: 4  # what tells a slow drift from balance is a small difference in value
replay:
  alpha: 0
reanalyzer:
  weights_interval: 50
  weights_lag: false
learner:
  learning_rate: 2e-3
evaluator:
  weights_interval: 100
