# Balance a pole: the quickest way to see it learn.
env:
  id: CartPole-v1
budget:
  env_steps: 10_000
  target_return: 475
search:
  simulations: 8
  q_range_floor: 1
  batch_rounds: true
targets:
  discount: 0.997
  td_steps: 20
reanalyzer:
  weights_interval: 50
evaluator:
  weights_interval: 100
