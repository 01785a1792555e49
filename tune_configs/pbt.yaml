# Population-based training: weak trials take over a strong one's state and change its sigma, theta and tau.
split: {by: random}
env: {fatigue: true}
train: {iterations: 12, steps_per_iteration: 25600}
sweep: {objective: episode_return, searcher: random, trials: 6, scheduler: pbt, interval: 2}
search:
  noise.sigma: {low: 0.02, high: 0.5, log: true}
  noise.theta: {low: 0.05, high: 1}
  ddpg.tau: {low: 0.01, high: 0.2, log: true}
