# What `docker compose up` trains: Connect Four, searched with its true rules.
env:
  id: openspiel/connect_four
budget:
  env_steps: 500_000
  updates_per_step: 0.05
reanalyzer:
  ratio: 1.0  # no target is older than the reanalyzers' weights
learner:
  credits: 16  # enough for eight reanalyzers
evaluator:
  weights_interval: 500  # so that the dashboard soon has scores
