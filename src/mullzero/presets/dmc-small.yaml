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
  value_limit: 201
  reward_limit: 2
  reward_atoms: 21
search:
  batch_rounds: true
targets:
  td_steps: 10
loss:
  value_weight: 4
actor:
  environments: 4
learner:
  batch_size: 128
  learning_rate: 2e-3
  schedule: cosine
reanalyzer:
  weights_lag: false
evaluator:
  weights_interval: 1_200
  episodes: 5
  confirm_episodes: 20
