# Swing a pendulum up, with continuous torque.
env:
  id: Pendulum-v1
budget:
  env_steps: 10_000
  target_return: -200
  updates_per_step: 0.5
evaluator:
  weights_interval: 200
  episodes: 20
