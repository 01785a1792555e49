# The published protocol for MovieLens 1M: a random fifth of the rows is the test, by HR@10 among 100 items.
# Its users do not change, so RL trains only once a user model is turned on.
split: {by: random}
model: {dim: 128}
ranking: {average: 0.005, focus: 0.15}
train: {plays: to_plan, iterations: 18}
sweep: {objective: hr_at_10}
search:
  ranking.weight_decay: [0.3, 0.6]
