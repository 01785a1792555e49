# A log of sessions with impressions and clicks: learn how its users behave, and plan for that.
split: {by: users}
env: {learned: true, new_user_share: 0.7}
ranking: {histories: 128, episodes: 128, weight_decay: 1}
train: {iterations: 9, steps_per_iteration: 102400}
sweep: {objective: episode_return}
search:
  noise.sigma: [0.04, 0.08]
