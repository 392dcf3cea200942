"""Every experiment of Nishi et al. (2018) at full size, with five training seeds, and ablations.

    roadjax sweep --config=tsc/paper_sweep --workdir=runs/signal_paper

docs/claims.md has its run time and its results.
"""

from ml_collections import ConfigDict

import launch
import tsc


def get_config() -> ConfigDict:
    return tsc.default_config()


def get_sweep() -> launch.Sweep:
    demand_sweep = {"evaluation.demand_scales": (0.5, 1.0, 2.0, 4.0, 8.0)}  # 0.25 to 4 vehicles/s
    no_validation = {"validation.episodes": 0}
    variants: dict = {
        "gcnn": demand_sweep,
        "fcnn": {"model.kind": "fcnn", **demand_sweep},
        "k_1": {"nfqi.k": 1, **no_validation},
        "k_6": {"nfqi.k": 6, **no_validation},
        "no_dueling": {"model.dueling": False, **no_validation},
        "exploration": {"replay.exploration": 0.3, **no_validation},
    }
    return launch.Sweep(variants, seeds=range(5), metric="paper_wait_s")
