"""YOLOv5s with the neck's first C3 replaced by ECABL: the paper's best architecture.

    roadjax train --config=detect/eca_5 --config.data.path=DATA --workdir=runs/eca_5

With 2 classes it has 6,687,078 fused parameters, as the paper's figures imply.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (13,)
    return config
