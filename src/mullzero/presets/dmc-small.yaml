# DeepMind Control from states, sized for a CPU. Choose the task with env.id=reacher-easy.
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 2
  reward_scale: 1
budget:
  env_steps: 50_000
  warmup_steps: 2_000
  updates_per_step: 0.3
model:
  hidden_size: 128
  value_limit: 299
  reward_limit: 2
  reward_atoms: 21
search:
  batch_rounds: true
targets:
  td_steps: 5
actor:
  environments: 8
learner:
  batch_size: 128
  schedule: cosine
reanalyzer:
  weights_interval: 100
evaluator:
  weights_interval: 1_200
  confirm_episodes: 20
