# New users who tire of sameness: a simulation in which looking ahead pays.
split: {by: users}
env: {new_user_share: 1, fatigue: true}
model: {dim: 64}
noise: {sigma: 0.7, theta: 0.3}
# One choice changes the return very little, so the critic needs many fresh transitions and the actor a free hand.
ddpg: {gamma: 0.97, tau: 0.012, lr: 0.003, batch_size: 512, steps_per_update: 256, correction_penalty: 0.0003}
replay: {capacity: 50000}
ranking: {histories: 96, episodes: 128, lr: 0.003}
sweep: {objective: episode_return}
search:
  noise.sigma: [0.3, 0.7]
  noise.theta: [0.3, 1]
  ddpg.tau: [0.012, 0.03]
