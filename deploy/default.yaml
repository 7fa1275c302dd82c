# What `docker compose up` trains: Connect Four, searched with its true rules.
env:
  id: openspiel/connect_four
budget:
  env_steps: 500_000
  updates_per_step: 0.05
search:
  simulations: 48
reanalyzer:
  ratio: 1.0  # every target is searched,
  weights_interval: 10  # and with weights that are this fresh
learner:
  credits: 16  # enough for eight reanalyzers
evaluator:
  weights_interval: 500  # so that the dashboard soon has scores
