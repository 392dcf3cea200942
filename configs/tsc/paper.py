"""Nishi et al. (2018) at full size: 20,000 updates on 1,200 episodes of fixed-time control.

    roadjax train --config=tsc/paper --workdir=runs/paper

Add --config.replay.exploration=0.3 for a dataset with random phases. The first run takes about four
minutes on two cores; docs/results.md has the expected results.
"""

from ml_collections import ConfigDict

import tsc


def get_config() -> ConfigDict:
    return tsc.default_config()
