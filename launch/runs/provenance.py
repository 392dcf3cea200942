"""Records which code and inputs produced a run, and checks them when the run is opened again.

An input is a file or directory that a setting names. Its digest is keyed by a label such as
"the scenario city.sumocfg". Generated scenarios, synthetic images and the pretrained weights are
part of the code.
"""

import contextlib
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from itertools import count
from pathlib import Path

import msgspec

from launch.errors import UsageError
from launch.plugins.storage import PLUGIN_DIRECTORY, digest_plugins, store_plugins
from launch.progress import log_message
from launch.runs import run_files
from launch.runs.code_version import CodeVersion, describe_code_change, read_current_code
from launch.runs.trackers.interface import WANDB_DIRECTORY
from launch.task import Run, StateReader, get_task

_PACKAGES = (
    *("roadjax", "jax", "jaxlib", "flax", "optax", "jraph", "chex", "numpy"),
    *("orbax-checkpoint", "tensorflow-datasets", "ml-collections", "libsumo", "traci"),
    *("grain", "pillow", "pycocotools"),
)
_BACKUP_DIRECTORY = "backups"  # of the episodes that a run had before each restart
_STATELESS_DIRECTORIES = (
    *(run_files.TENSORBOARD_DIRECTORY, WANDB_DIRECTORY),
    *(PLUGIN_DIRECTORY, _BACKUP_DIRECTORY),
)


@dataclass(frozen=True)
class Provenance:
    """The fields of `config.json` that identify a run's code and inputs."""

    code: list[CodeVersion]  # the version that started the run, then each other that resumed it
    input_digests: dict[str, str]


def read_provenance(workdir: Path) -> Provenance:
    """Returns the stored provenance, or derives it for a run that was stored without one."""
    record = run_files.read_record(workdir)
    if "code" in record:
        with run_files.decode_file(workdir / run_files.CONFIG_FILE) as contents:
            return msgspec.json.decode(contents, type=Provenance)
    code = CodeVersion(record["versions"].get("roadjax", "?"), record["commit"])
    task = get_task(record["config"]["task"])
    return Provenance([code], task.recover_input_digests(workdir))


def find_changed_input(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """Returns the first label that has a different digest in both mappings."""
    return next((label for label in old if new.get(label, old[label]) != old[label]), None)


def require_unchanged_inputs(run: Run, input_digests: Mapping[str, str]) -> None:
    """Raises `UsageError` if an input differs from the one that the run recorded."""
    config, workdir = run
    stored = read_provenance(workdir)
    if not (label := find_changed_input(stored.input_digests, input_digests)):
        return
    cause = f"{label} has changed since {workdir} began"
    for prefix, directory in get_task(config.task).parser_directories.items():
        change = describe_code_change(stored.code[-1], read_current_code(config.task), directory)
        if change and label.startswith(prefix):
            cause += f", or is read differently after a change of {change}"
    raise UsageError(f"{cause}; restore it, or choose another --workdir")


def list_unchecked_inputs(workdir: Path, input_digests: Mapping[str, str]) -> Iterator[str]:
    """Yields a warning for each input that lacks either a stored or a current digest."""
    for label in sorted(read_provenance(workdir).input_digests.keys() ^ input_digests.keys()):
        reason = "the run has no digest of it" if label in input_digests else "it cannot be opened"
        yield f"warning: {label} was not checked for changes, because {reason}"


def check_complete_run(run: Run, code: CodeVersion, read_state: StateReader) -> None:
    """Raises `UsageError` if an input changed. Warns of unchecked inputs, or if `code` differs."""
    config, workdir = run
    input_digests = get_task(config.task).digest_inputs(config, read_state) | digest_plugins(config)
    require_unchanged_inputs(run, input_digests)
    for warning in list_unchecked_inputs(workdir, input_digests):
        log_message(warning)
    stored_code = read_provenance(workdir).code[-1]
    if change := describe_code_change(stored_code, code):
        log_message(f"warning: these are stored results, from before a change of {change}")


def has_training_state(workdir: Path) -> bool:
    """Returns whether a run has stored checkpoints or episodes that it would resume from."""
    return any(path.name not in _STATELESS_DIRECTORIES for path in workdir.glob("*/"))


def has_progress(workdir: Path) -> bool:
    """Returns whether a run has a checkpoint or a result."""
    checkpoints = (workdir / run_files.CHECKPOINT_DIRECTORY).glob("*/")
    has_checkpoint = any(path.name.isdecimal() for path in checkpoints)
    return has_checkpoint or (workdir / run_files.RESULT_FILE).exists()


def needs_restart(run: Run) -> bool:
    """Returns whether a plug-in was edited before the run had a checkpoint or a result."""
    config, workdir = run
    if not (digests := digest_plugins(config)) or has_progress(workdir):
        return False
    is_recorded = (workdir / run_files.CONFIG_FILE).exists()
    return is_recorded and bool(find_changed_input(read_provenance(workdir).input_digests, digests))


def record_start(
    run: Run, data_digest: str, input_digests: Mapping[str, str], code: CodeVersion | None = None
) -> None:
    """Records a new run, or checks and extends the record of one that resumes.

    Args:
        run: The run, whose directory is locked.
        data_digest: Digest of the arrays that training reads, which depends on the code too.
        input_digests: Digest of each input, by label.
        code: The code that this process imported. By default, it is read from disk.
    """
    config, workdir = run
    code = code or read_current_code(config.task)
    input_digests = {**input_digests, **digest_plugins(config)}
    if is_restart := needs_restart(run):
        log_message(
            f"{workdir} starts again, because a plug-in changed before its first checkpoint"
        )
        _back_up_episodes(run)
    if is_restart or not has_training_state(workdir):
        record = {"format": run_files.FORMAT, "config": config.to_dict(), "inputs": data_digest}
        record |= {"versions": _read_package_versions(), "commit": code.commit}
        provenance = Provenance([code], dict(input_digests))
    else:
        require_unchanged_inputs(run, input_digests)
        record, stored = run_files.read_record(workdir), read_provenance(workdir)
        change = describe_code_change(stored.code[-1], code)
        if record["inputs"] != data_digest:
            raise UsageError(_explain_changed_arrays(workdir, change, input_digests))
        if change:
            log_message(f"warning: {workdir} resumes after a change of {change}")
        history = [*stored.code, code] if change else stored.code
        provenance = Provenance(history, {**stored.input_digests, **input_digests})
    run_files.write_json(workdir / run_files.CONFIG_FILE, record | msgspec.to_builtins(provenance))
    store_plugins(config, workdir)


def _back_up_episodes(run: Run) -> None:
    """Moves any stored episodes to a new directory, together with the plug-ins that they used."""
    config, workdir = run
    names = [
        name for name in get_task(config.task).data_directories if any(workdir.glob(f"{name}/*"))
    ]
    if not names:
        return
    candidates = (workdir / _BACKUP_DIRECTORY / str(number) for number in count(1))
    (backup_directory := next(path for path in candidates if not path.exists())).mkdir(parents=True)
    for name in (*names, PLUGIN_DIRECTORY):
        if (workdir / name).exists():
            (workdir / name).rename(backup_directory / name)
    log_message(f"moved its episodes and earlier plug-ins to {backup_directory}, which is not read")


def _explain_changed_arrays(
    workdir: Path, code_change: str | None, input_digests: Mapping[str, str]
) -> str:
    """Returns the error message for a changed `data_digest` when no input digest has changed."""
    old, new = run_files.read_record(workdir)["versions"], _read_package_versions()
    packages = [name for name in new if name != "roadjax" and old.get(name) != new[name]]
    causes = [code_change] if code_change else []
    causes += sorted(input_digests.keys() - read_provenance(workdir).input_digests.keys())
    causes += [f"the version of {', '.join(packages)}"] if packages else []
    return (
        f"the training data or initial weights of {workdir} now differ, after a change of "
        f"{' or '.join(causes) or 'the CPU model'}; restore that, or choose another --workdir"
    )


def _read_package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
