# The run's config.
preset: cartpole
budget:
  env_steps: 200_000
  target_return: null
learner:
  credits: 32  # enough for 16 reanalyzers
