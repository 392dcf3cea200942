"""YOLOv5s with the backbone's first C3 replaced by ECABL.

    roadjax train --config=detect/eca_1 --config.data.path=DATA --workdir=runs/eca_1

The layer is our choice: the paper says only that it is in the backbone.
"""

from ml_collections import ConfigDict

import detect


def get_config() -> ConfigDict:
    config = detect.default_config()
    config.model.attention_at = (2,)
    return config
