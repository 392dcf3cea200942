"""YOLOv5s with the backbone's last two C3 blocks replaced by ECABL.

    roadjax train --config=detect/eca_4 --config.data.path=DATA --workdir=runs/eca_4

The layers are our choice: the paper says only that there are two or three.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (6, 8)
    config.model.attention_kernel = 5
    return config
