"""A small run of the paper's method, on a dataset with exploration. About a minute on two cores.

    roadjax train --config=tsc/quickstart --workdir=runs/quickstart

Expect about half of the fixed-time plan's delay.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.replay.episodes = 200
    config.replay.exploration = 0.3
    config.nfqi.updates = 4000
    config.nfqi.round_updates = 500
    config.validation.episodes = 4
    config.evaluation.episodes = 10
    config.evaluation.baselines = ("fixed", "actuated", "max-pressure", "max-wave")
    return config
