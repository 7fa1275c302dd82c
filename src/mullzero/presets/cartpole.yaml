# Balance a pole: the quickest way to see it learn.
env:
  id: CartPole-v1
budget:
  env_steps: 10_000
  target_return: 475
evaluator:
  weights_interval: 100
