"""Creates the controller of any name for a scenario, and applies `config.policy` to it."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from ml_collections import ConfigDict

from launch.cache import get_cache_directory
from launch.errors import UsageError
from launch.progress import log_message
from launch.tasks.tsc.controllers.factories import get_controller_factory, get_policy_factory
from launch.tasks.tsc.controllers.names import is_factory_name
from launch.tasks.tsc.controllers.stored_runs import load_controller
from roadjax_common.plugins import Plugins
from tsc.config import get_seeds
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import (
    DEFAULT_RULES,
    configure_rules,
    get_default_rule_specs,
    get_rules,
)
from tsc.controllers.rules.interface import BoundRule
from tsc.controllers.scoring import ScoringPolicy
from tsc.evaluation.tuning import create_tuned_controller
from tsc.sumo.simulator import Simulator


def create_controller(
    name: str, simulator: Simulator, config: ConfigDict, plugins: Plugins
) -> Controller:
    """Returns the controller `name` with its own rules, for the simulator's network and timing.

    Args:
        name: A built-in name, a key of `plugins`, or a run directory.
        simulator: The scenario to control.
        config: Supplies the seeds of the search for `tuned`.
        plugins: The command's plug-ins. A run directory uses its stored ones.
    """
    network, timing = simulator.network, simulator.timing
    if is_factory_name(name):
        return get_controller_factory(name, plugins)(network, timing)
    if name == "tuned":
        log_message(
            "finding the tuned fixed-time plan; the first search on a scenario takes minutes"
        )
        return create_tuned_controller(
            simulator, timing, get_seeds(config.tuning), get_cache_directory()
        )
    return load_controller(Path(name).expanduser(), name, network, timing)


def create_studied_controller(
    name: str, simulator: Simulator, config: ConfigDict, plugins: Plugins
) -> Controller:
    """As `create_controller`, but `config.cost` applies to `pretrained`, unlike in a baseline."""
    if is_factory_name(name):
        return get_policy_factory(name, plugins, config.cost)(simulator.network, simulator.timing)
    return create_controller(name, simulator, config, plugins)


def apply_command_rules(
    controllers: Sequence[Controller],
    policy: ConfigDict,
    plugins: Plugins,
    dataset_rules: Sequence[BoundRule] | None = None,
) -> list[Controller]:
    """Returns a command's `controllers`, with the rules of `policy` on each that scores phases.

    Args:
        controllers: The controllers, with their own rules.
        policy: The section `config.policy`.
        plugins: Has the rules that are not built in.
        dataset_rules: If a dataset records an action mask, the rules that restrict it. They have
            an effect even if no controller has them.

    Raises:
        UsageError: For a list of rules or a changed constant that has no effect.
    """
    other_names = ", ".join(each.name for each in controllers if not _scores_phases(each))
    if tuple(policy.rules) != (DEFAULT_RULES,) and other_names:
        if dataset_rules is None and not any(map(_scores_phases, controllers)):
            raise UsageError(
                f"policy.rules has no effect on {other_names}; remove it, or use a controller that "
                "scores phases, such as max-wave or one whose policy is a tsc.ScoringPolicy"
            )
        scope = "the controllers that score phases"
        scope = scope if dataset_rules is None else "the dataset's action mask"
        log_message(f"warning: policy.rules applies to {scope}, and not to {other_names}")
    controllers = [
        configure_rules(controller, policy, plugins) if _scores_phases(controller) else controller
        for controller in controllers
    ]
    used_rules = chain(dataset_rules or (), *map(get_rules, controllers))
    if problems := describe_unread_constants(policy, used_rules):
        raise UsageError(f"{problems[0]}; remove it, or add the rule to policy.rules")
    return controllers


def describe_unread_constants(policy: ConfigDict, used_rules: Iterable[BoundRule]) -> list[str]:
    """Returns a message for each changed constant in `policy` that none of `used_rules` reads."""
    used_names = {rule.spec.name for rule in used_rules}
    return [
        f"policy.{spec.name}.{key} has no effect, because no controller has the rule {spec.name}"
        for spec in get_default_rule_specs()
        for key, default in spec.settings.items()
        if spec.name not in used_names and policy[spec.name][key] != default
    ]


def _scores_phases(controller: Controller) -> bool:
    return isinstance(controller.policy, ScoringPolicy)
