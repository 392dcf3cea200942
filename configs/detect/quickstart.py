"""A narrow eca_5 on synthetic cabin scenes: a test of the pipeline, not a benchmark of accuracy.

    roadjax train --config=detect/quickstart --workdir=runs/cabins

It needs no download, and takes about a minute and a half on two cores. Expect an mAP50 above 0.9.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.data.path = "synthetic:cabins"
    config.data.size = 128
    config.model.width = 0.125
    config.model.attention_at = (13,)
    config.train.epochs = 20
    config.train.optimiser = "adamw"
    config.train.learning_rate = 0.01
    config.train.weight_decay = 0.01
    config.train.warmup_epochs = 1.0
    config.loss.objectness = 10.0
    config.loss.classes = 2.0
    config.augment.scale = 0.3
    config.evaluation.every_epochs = 5
    return config
