# Users never seen in training: 40 recommendations from no history, with feedback after each.
# These users never change, so there is little to plan for. Add a user model of your own with env.responses.
split: {by: users}
env: {new_user_share: 1}
ranking: {histories: 128, episodes: 128, weight_decay: 1}
train: {iterations: 8, steps_per_iteration: 51200}
sweep: {objective: episode_return, seeds: 2}
search:
  ranking.lr: [0.003, 0.006]
