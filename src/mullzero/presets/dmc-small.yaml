# DeepMind Control from states, on a CPU. Choose the task with env.id=reacher-easy.
# 50,000 decisions are the 100,000 simulator steps of the published results on the easy tasks.
env:
  family: dmc
  id: cartpole-swingup
  action_repeat: 2
budget:
  env_steps: 50_000
