"""YOLOv5s with the backbone's last C3 replaced by ECABL.

    roadjax train --config=detect/eca_3 --config.data.path=DATA --workdir=runs/eca_3

With 2 classes it has 5,834,340 fused parameters, as the paper's figures imply.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (8,)
    config.model.attention_kernel = 5
    return config
