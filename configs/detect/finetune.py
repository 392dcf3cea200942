"""Fine-tunes pretrained weights on a dataset of a few hundred images.

    roadjax train --config=detect/finetune --config.data.path=DATA \\
        --config.model.weights=yolov5n.pt --workdir=runs/mine

The architecture is that of the weights. docs/results.md has its mAP on a public dataset.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.data.size = 320
    config.model.update(version="", width=0.0, depth=0.0, anchors="keep")
    config.train.update(epochs=36, warmup_epochs=1.0, frozen_layers=9)
    config.train.update(optimiser="adamw", learning_rate=0.0015, momentum=0.9, weight_decay=0.05)
    config.loss.update(exclusive=True, max_ratio=2.5)
    config.augment.update(crop=0.0, rotation_deg=5.0, scale=0.6)
    return config
