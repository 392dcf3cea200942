"""YOLOv5s v5.0, with Focus and SPP: the paper's baseline.

    roadjax train --config=detect/yolov5s --config.data.path=DATA --workdir=runs/yolov5s

With 2 classes it has 7,056,607 fused parameters. The eca configs are based on v6; for a matching
baseline, add --config.model.version=v6.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.version = "v5.0"
    return config
