"""Ablates the decision rules of `pretrained` and of max-wave on your network. It trains nothing.

    roadjax sweep --config=tsc/rules_sweep --config.scenario=city.sumocfg --workdir=runs/rules

Each controller runs with all six rules, with none, and without each one. docs/results.md has the
results on three public scenarios.
"""

from ml_collections import ConfigDict

import launch
import tsc

CONTROLLERS = ("pretrained", "max-wave")
RULES = ("gridlock", "crossing", "stall", "spillback", "aging", "hysteresis")


def get_config() -> ConfigDict:
    config = tsc.default_config()
    config.protocol = "safe"  # also on the scenario `paper`
    config.evaluation.episodes = 10
    config.evaluation.baselines = ()
    return config


def get_sweep() -> launch.Sweep:
    rule_sets: dict[str, tuple[str, ...]] = {"all": RULES, "none": ()}
    for omitted in RULES:
        rule_sets[f"without_{omitted}"] = tuple(rule for rule in RULES if rule != omitted)
    variants = {
        f"{controller}_{name}": {"policy.controller": controller, "policy.rules": rules}
        for controller in CONTROLLERS
        for name, rules in rule_sets.items()
    }
    return launch.Sweep(variants)
