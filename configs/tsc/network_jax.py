"""Trains the Q-network of tsc/network in the JAX simulator, and evaluates it in SUMO.

    roadjax train --config=tsc/network_jax --config.scenario=city.sumocfg --workdir=runs/city

docs/jax-training.md has the expected results.
"""

from ml_collections import ConfigDict

from launch.settings import load


def get_config() -> ConfigDict:
    config, _ = load("tsc/network")
    config.simulator = "jax"
    config.replay.episodes = 4
    config.replay.round_episodes = 4
    config.replay.most_episodes = 0
    config.replay.capacity = 48
    config.nfqi.updates = 16_000
    config.nfqi.checkpoint_rounds = 4
    return config
