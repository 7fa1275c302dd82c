# Swing a pendulum up, with continuous torque.
env:
  id: Pendulum-v1
  action_repeat: 2
budget:
  env_steps: 5_000
  target_return: -200
  updates_per_step: 0.5
search:
  simulations: 8
  candidates: 8
  batch_rounds: true
targets:
  discount: 0.98
  td_steps: 5
reanalyzer:
  weights_interval: 50
evaluator:
  weights_interval: 200
  episodes: 20
