"""Trains one Q-network, shared by every signal of your network, on ten episodes.

    roadjax train --config=tsc/network --config.scenario=city.sumocfg --workdir=runs/city

Add --config.protocol=resco for that benchmark's rules, or --config.replay.path=DATASET to train
offline on a dataset from `roadjax tsc collect`. docs/results.md has the expected results.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.model.kind = "shared"
    config.replay.controller = "max-wave"
    config.replay.episodes = 2
    config.replay.exploration = 0.2
    config.replay.round_episodes = 2
    config.replay.most_episodes = 10
    config.nfqi.updates = 8000
    config.nfqi.round_updates = 1000
    config.nfqi.k = 2
    config.nfqi.discount = 0.91
    config.nfqi.learning_rate = 3e-3
    config.nfqi.weight_decay = 0.15
    config.nfqi.cost_scale = 100.0
    config.nfqi.target_period = 50
    config.validation.episodes = 0
    config.evaluation.episodes = 10
    config.evaluation.baselines = ("fixed", "actuated", "max-pressure", "max-wave")
    return config
