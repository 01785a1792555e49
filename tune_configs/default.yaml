# For your own log. With times the test is the future, by full NDCG@10; without, rows are held out at random.
# Users who do not change leave nothing to plan for, so RL trains only once a user model is turned on.
train: {plays: to_plan}
ranking: {histories: 128, episodes: 16}
search:
  ranking.weight_decay: [null, 0.1]
