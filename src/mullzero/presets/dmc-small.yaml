# DeepMind Control from states, sized for a CPU. Choose the task with env.id=reacher-easy.
# It sees the same 100,000 simulator steps as the published 50,000-step results, in half as many
# decisions: each then matters enough for a small network to tell good from bad.
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 4
  reward_scale: 1
budget:
  env_steps: 25_000
  warmup_steps: 1_000
  updates_per_step: 0.5
model:
  hidden_size: 96
  value_limit: 201
  reward_limit: 4
  reward_atoms: 21
search:
  batch_rounds: true
targets:
  discount: 0.98
  td_steps: 5
  unroll_steps: 3
loss:
  value_weight: 4
actor:
  environments: 4
reanalyzer:
  weights_lag: false
learner:
  batch_size: 128
  learning_rate: 2e-3
  schedule: cosine
evaluator:
  weights_interval: 1_000
  episodes: 5
  confirm_episodes: 20
