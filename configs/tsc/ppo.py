"""Trains one network, shared by every signal, with PPO in the JAX simulator.

    roadjax train --config=tsc/ppo --config.scenario=city.sumocfg --workdir=runs/ppo

Add --config.simulator=sumo to train in SUMO, or --config.jax.sumo_rounds=10 to end there.
docs/jax-training.md has the expected results.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.simulator = "jax"
    config.algorithm = "ppo"
    config.model.kind = "shared"
    config.replay.episodes = 0
    config.replay.round_episodes = 4
    config.nfqi.updates = 4000
    config.nfqi.round_updates = 40
    config.nfqi.checkpoint_rounds = 10
    config.nfqi.batch_size = 256
    config.nfqi.discount = 0.91
    config.nfqi.learning_rate = 2e-3
    config.nfqi.cost_scale = 100.0
    config.validation.episodes = 0
    config.evaluation.episodes = 10
    config.evaluation.baselines = ("fixed", "actuated", "max-pressure", "max-wave")
    return config
