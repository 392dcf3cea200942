"""Fine-tunes the pretrained controller on two episodes of your network.

    roadjax train --config=tsc/finetune --config.scenario=city.sumocfg --workdir=runs/city

docs/pretrained.md describes it.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.model.kind = "shared"
    config.model.weights = "pretrained"
    config.replay.controller = "pretrained"
    config.replay.episodes = 1
    config.replay.exploration = 0.1
    config.replay.round_episodes = 1
    config.replay.most_episodes = 2
    config.nfqi.updates = 4000
    config.nfqi.round_updates = 2000
    config.nfqi.k = 2
    config.nfqi.discount = 0.91
    config.nfqi.learning_rate = 1e-3
    config.nfqi.full_rate_signals = 16  # with fewer signals, the full rate overfits
    config.nfqi.weight_decay = 0.15
    config.nfqi.cost_scale = 100.0
    config.nfqi.target_period = 50
    config.validation.episodes = 0
    config.evaluation.episodes = 10
    config.evaluation.baselines = ("fixed", "max-pressure", "pretrained")
    return config
