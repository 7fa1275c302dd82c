# What `docker compose up` trains: CartPole, made slow on purpose so that there is time to watch
# it and a reason to add reanalyzers. `mullzero train cartpole` solves the same task far sooner.
preset: cartpole
budget:
  env_steps: 200_000
  target_return: null
search:
  simulations: 64
reanalyzer:
  reuse: false
learner:
  credits: 16
  rate_warmup: 0.001
evaluator:
  weights_interval: 500
