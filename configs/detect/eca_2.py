"""YOLOv5s with the backbone's first two C3 blocks replaced by ECABL.

    roadjax train --config=detect/eca_2 --config.data.path=DATA --workdir=runs/eca_2

The layers are our choice: the paper says only that there are two or three.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (2, 4)
    return config
