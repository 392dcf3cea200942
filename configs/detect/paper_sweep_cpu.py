"""detect/paper_sweep for a CPU: its nine v6 architectures, fine-tuned from YOLOv5n at 320 px.

    roadjax sweep --config=detect/paper_sweep_cpu --config.data.path=DATA \\
        --config.model.weights=yolov5n.pt --workdir=runs/detect_paper

Parameter counts and latencies are measured for all ten architectures, at width s and 640 px.
docs/claims.md has the cost and results.
"""

from dataclasses import replace

from ml_collections import ConfigDict

import launch
from launch.settings import load


def get_config() -> ConfigDict:
    config, _ = load("detect/finetune")
    config.train.epochs = 12
    config.evaluation.every_epochs = 4
    return config


def get_sweep() -> launch.Sweep:
    _, full_sweep = load("detect/paper_sweep", also="get_sweep")
    yolov5s_overrides = {"model.version": "v6", "model.width": 0.5, "model.depth": 0.33}
    return replace(
        full_sweep,
        variants={
            name: overrides for name, overrides in full_sweep.variants.items() if name != "v5.0"
        },
        timed={name: yolov5s_overrides | overrides for name, overrides in full_sweep.timed.items()},
    )
