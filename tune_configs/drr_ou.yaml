# The classic setting (Grishanov 2020): does Ornstein-Uhlenbeck noise help DDPG on the DRR state?
split: {by: random}
env: {candidates: sample, min_likes: 20}
model: {encoder: drr, dim: 8, hidden: 16, recent: 5, serve: online}
critic: {hidden: 16}
noise: {sigma: 0.4, theta: 0.15}
ddpg: {gamma: 0.8, n_step: 1, tau: 0.001, lr: 0.001, actor_speed: 1, batch_size: 512, steps_per_update: 256}
replay: {capacity: 100000, alpha: 0.6}
train: {iterations: 12, steps_per_iteration: 204800}
sweep: {seeds: 3}
search:
  noise.sigma: [0, 0.2, 0.4, 0.6]
