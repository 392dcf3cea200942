"""Values that built-in configs had in earlier releases, which a stored run keeps.

When a released config or default changes, add its earlier values here. The command that created a
run with those values then still opens that run.
"""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from launch.progress import log_message
from launch.runs import run_files

_EARLIER_VALUES: dict[str, list[dict[str, Any]]] = {
    "tsc/finetune": [
        {
            "replay.episodes": 2,
            "replay.exploration": 0.25,
            "replay.round_episodes": 0,
            "replay.most_episodes": 0,
            "nfqi.updates": 400,
            "nfqi.round_updates": 400,
            "nfqi.learning_rate": 2e-4,
            "nfqi.full_rate_signals": 0,
            "nfqi.weight_decay": 0.0,
        }
    ]
}


def find_earlier_values(
    config_name: str, overrides: Container[str], run_directories: Iterable[Path]
) -> dict[str, Any]:
    """Returns the earlier values of `config_name` that a stored run has, except for `overrides`."""
    revisions = [
        {key: value for key, value in revision.items() if key not in overrides}
        for revision in _EARLIER_VALUES.get(config_name, ())
    ]
    for directory in run_directories if revisions else ():
        stored = run_files.read_settings(directory)
        for values in filter(None, revisions):
            if values.items() <= stored.items():
                log_message(
                    f"{directory} keeps the settings that {config_name} had in an earlier release"
                )
                return values
    return {}
