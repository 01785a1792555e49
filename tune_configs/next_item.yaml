# Predict each user's last item from those before it. Every row counts as a like.
algorithm: supervised
data: {like_above: all}
split: {by: last}
model: {encoder: attention, hidden: 256, dropout: 0.3, input_noise: 0.04, shrinkage: 3}
ranking: {histories: 512, episodes: 0, short_histories: 0, cold_items: 4, average: 0.005}
train: {iterations: 14}
sweep: {objective: full_ndcg_at_10}
search:
  ranking.lookahead: [0.6, 0.2]
