# Eight short trials with simulated users who get bored: a first look at sigma, theta and tau.
split: {by: random}
env: {boredom: true, users: 128, steps: 20}
model: {dim: 16, hidden: 32}
ranking: {histories: 64, episodes: 16, lr: 0.01, updates: 20}
ddpg: {batch_size: 128, trust_penalty: 4, actor_speed: 0.5}
critic: {explaining_updates: 20}
replay: {capacity: 5000}
evaluation: {episode_users: 600}
train: {iterations: 5, steps_per_iteration: 7680}
sweep: {objective: episode_return}
search:
  noise.sigma: [0.01, 0.2]
  noise.theta: [0.15, 1]
  ddpg.tau: [0.08, 0.2]
