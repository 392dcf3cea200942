"""Trains the pretrained controller: one shared Q-network, on synthetic scenarios only.

    roadjax train --config=tsc/pretrain --workdir=runs/pretrain

Its weights.npz is tsc/pretrained.npz. docs/pretrained.md has its run time and expected results.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.scenario = "towns"
    config.model.kind = "shared"
    config.model.width = 48
    config.model.messages = 2
    config.replay.controller = "max-wave"
    config.replay.episodes = 8
    config.replay.exploration = 0.2
    config.replay.round_episodes = 8
    config.replay.most_episodes = 376
    config.nfqi.updates = 58_000
    config.nfqi.round_updates = 1000
    config.nfqi.batch_size = 8
    config.nfqi.k = 2
    config.nfqi.discount = 0.91
    config.nfqi.learning_rate = 2e-3
    config.nfqi.weight_decay = 0.05
    config.nfqi.cost_scale = 100.0
    config.nfqi.target_period = 100
    config.validation.episodes = 0
    config.evaluation.episodes = 10
    config.evaluation.baselines = ("fixed", "max-pressure", "max-wave")
    return config
