"""The images that a detector was trained on, through every run that it was fine-tuned from."""

from dataclasses import dataclass
from pathlib import Path

from launch.errors import USER_ERRORS
from launch.progress import log_message
from launch.runs import run_files
from launch.tasks.detect.inputs import digest_weights
from launch.tasks.detect.models import load_weights

TRAINED_ON_FILE = "trained_on.json"
LINEAGE_FILE = "lineage.json"


@dataclass(frozen=True)
class Lineage:
    """The contents of `lineage.json`.

    If a run has this file, its `trained_on.json` includes the images of its ancestors.
    """

    missing_runs: tuple[str, ...] = ()  # ancestors whose training images are unknown


def read_training_images(model: str | Path) -> tuple[set[str], Lineage]:
    """Returns the fingerprints of the images that `model` or an ancestor was trained on.

    The second result names the ancestors whose images are unknown. Each causes a warning.

    Args:
        model: A run directory. For an empty string or a `.pt` file, the set is empty.
    """
    if not model:
        return set(), Lineage()
    fingerprints, lineage = _read_lineage_recursively(Path(model).expanduser())
    for missing_run in lineage.missing_runs:
        log_message(
            f"warning: {model} descends from the run {missing_run}, which was moved, changed or "
            "deleted, so images that only that run was trained on count as new"
        )
    return fingerprints, lineage


def _read_lineage_recursively(run_directory: Path) -> tuple[set[str], Lineage]:
    if not run_directory.is_dir():
        return set(), Lineage()
    fingerprints = run_files.read_json(run_directory / TRAINED_ON_FILE, set[str])
    if (run_directory / LINEAGE_FILE).exists():
        return fingerprints, run_files.read_json(run_directory / LINEAGE_FILE, Lineage)
    weights_setting = run_files.read_settings(run_directory)["model.weights"]
    weights_path = Path(weights_setting).expanduser()
    if not weights_setting or weights_path.suffix.lower() == ".pt" or weights_path.is_file():
        return fingerprints, Lineage()
    if not (parent_run := _find_parent_run(run_directory, weights_path)):
        return fingerprints, Lineage(missing_runs=(weights_setting,))
    inherited_fingerprints, lineage = _read_lineage_recursively(parent_run)
    return fingerprints | inherited_fingerprints, lineage


def _find_parent_run(run_directory: Path, weights_path: Path) -> Path | None:
    """Returns the run whose weights a run without `lineage.json` started from, if it exists.

    `weights_path` may be relative to an unknown working directory, and the runs may have been
    moved together. A candidate matches if the digest of its weights ends the run's `inputs` field.
    """
    run_directory = run_directory.resolve()
    data_digest = run_files.read_record(run_directory)["inputs"]
    candidates = [
        *(base / weights_path for base in (Path.cwd(), *run_directory.parents)),
        run_directory.parent / weights_path.name,
    ]
    for candidate in dict.fromkeys(path.resolve() for path in candidates):
        if candidate == run_directory or not (candidate / TRAINED_ON_FILE).is_file():
            continue
        try:
            weights_digest = digest_weights(load_weights(candidate))
        except USER_ERRORS:  # its checkpoints are missing or damaged
            continue
        if data_digest.endswith(weights_digest):
            return candidate
    return None
