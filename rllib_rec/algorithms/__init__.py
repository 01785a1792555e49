"""The learning, in plain torch."""

ALGORITHMS = {
    "ddpg": "rllib_rec.algorithms.ddpg:DDPG",
    "ppo": "rllib_rec.algorithms.ppo:PPO",
    "dqn": "rllib_rec.algorithms.dqn:DQN",
    "supervised": "rllib_rec.algorithms.supervised:Supervised",
}
