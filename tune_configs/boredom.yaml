# New users who leave when a category comes up too often: a simulation.
split: {by: users}
env: {new_user_share: 1, boredom: true}
ranking: {histories: 128, episodes: 128, weight_decay: 1}
train: {iterations: 9, steps_per_iteration: 102400}
sweep: {objective: episode_return}
search:
  noise.sigma: [0.04, 0.08]
  noise.theta: [0.3, 1]
  ddpg.tau: [0.05, 0.15]
