# What `docker compose up` trains: MinAtar's Space Invaders, with the default agent.
env:
  id: MinAtar/SpaceInvaders-v1
learner:
  credits: 16  # enough for eight reanalyzers
evaluator:
  weights_interval: 500  # so that the dashboard soon has scores
