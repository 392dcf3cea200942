"""Classifies and validates controller names, without loading any controller."""

from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from launch.errors import UsageError
from launch.plugins.registry import split_names
from launch.runs import run_files
from roadjax_common.plugins import is_reference
from tsc.controllers.baselines import RULE_BASED

# The controllers that need only a network and a timing. `pretrained` imports JAX.
BUILT_IN_FACTORIES = RULE_BASED | {"pretrained": "tsc.controllers.learned:pretrained"}
BUILT_IN_NAMES = (*BUILT_IN_FACTORIES, "tuned")


def is_factory_name(name: str) -> bool:
    """Returns whether `name` is a built-in factory or a plug-in, which suit any network."""
    return name in BUILT_IN_FACTORIES or is_reference(name)


def is_run_name(name: str) -> bool:
    """Returns whether `name` is taken as the path of a run directory."""
    return name not in BUILT_IN_NAMES and not is_reference(name)


def list_controller_names(config: ConfigDict) -> list[str]:
    """Returns `policy.controller` or else any behavior policy, followed by the baselines."""
    if config.policy.controller:
        return [config.policy.controller, *config.evaluation.baselines]
    behavior_policies = [] if config.replay.path else [config.replay.controller]
    return [*behavior_policies, *config.evaluation.baselines]


def check_controller_names(names: Sequence[str]) -> None:
    """Raises `UsageError` for an unknown or repeated name."""
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"controller {name} is listed twice; list it once")
        path = Path(name).expanduser()
        if is_reference(name) and path.is_dir():
            raise UsageError(f"{name} has the form of a plug-in; write the directory as ./{name}")
        if not is_run_name(name):
            continue
        if name.endswith(".py") and not path.is_dir():
            raise UsageError(f"controller {name} does not name a function; write {name}:NAME")
        if not name or not path.is_dir():
            raise UsageError(
                f"no controller {name!r}; give a run directory or one of "
                f"{', '.join(BUILT_IN_NAMES)}, or a plug-in as FILE.py:NAME"
            )
        run_files.read_record(path, "tsc")


def split_controller_names(flag_value: str) -> list[str]:
    """Returns the names in a comma-separated `--controller` flag."""
    if Path(flag_value).is_dir():  # a run directory's name can contain a comma
        return [flag_value]
    return [name.strip() for name in split_names(flag_value)]
