"""No attention against ECABL, SE, CBAM and coordinate attention after SPPF, over three seeds.

    roadjax sweep --config=detect/attention_sweep --config.data.path=DATA \\
        --config.model.weights=yolov5n.pt --workdir=runs/attention

Each variant fine-tunes the same weights, as detect/finetune does. It also times each network.
"""

from ml_collections import ConfigDict

import launch
from launch.settings import load

SPPF_INDEX = 9


def get_config() -> ConfigDict:
    config, _ = load("detect/finetune")
    return config


def get_sweep() -> launch.Sweep:
    placement = {"model.attention_at": (SPPF_INDEX,), "model.attention_mode": "add"}
    variants = {"none": {}} | {
        form: placement | {"model.attention_form": form}
        for form in ("eca", "se", "cbam", "coordinate")
    }
    return launch.Sweep(variants, seeds=range(3), timed=variants)
