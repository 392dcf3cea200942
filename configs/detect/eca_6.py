"""YOLOv5s with the neck's first three C3 blocks replaced by ECABL.

    roadjax train --config=detect/eca_6 --config.data.path=DATA --workdir=runs/eca_6

The layers are our choice: the paper says only that there are two or three.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (13, 17, 20)
    return config
