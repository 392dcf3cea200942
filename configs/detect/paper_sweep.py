"""The detection paper's architectures, trained from scratch at width s: 200 epochs, three seeds.

    roadjax sweep --config=detect/paper_sweep --config.data.path=DATA --workdir=runs/detect_paper

Parameter counts and latencies are measured at 640 px, regardless of `data.size`. It needs an
accelerator; detect/paper_sweep_cpu is a reduced version. docs/claims.md has the cost and results.
"""

from ml_collections import ConfigDict

import detect
import launch
from launch.settings import changes_in


def get_config() -> ConfigDict:
    return detect.default_config()


def get_sweep() -> launch.Sweep:
    eca_variants = {f"eca_{i}": changes_in(f"detect/eca_{i}") for i in range(1, 7)}
    variants = {
        "v6": {},
        "v5.0": changes_in("detect/yolov5s"),  # The paper's baseline.
        **eca_variants,
        "eca_5_add": eca_variants["eca_5"] | {"model.attention_mode": "add"},
        "eca_5_dense": eca_variants["eca_5"] | {"model.attention_form": "dense"},
    }
    timed_variants = {name: overrides | {"data.size": 640} for name, overrides in variants.items()}
    return launch.Sweep(variants, seeds=range(3), timed=timed_variants)
