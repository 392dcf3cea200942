"""Weights & Biases. Import this module through `launch.runs.trackers.clients`."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

import wandb

from launch.errors import UsageError
from launch.runs.trackers.interface import DEFAULT_PROJECT, RunDescription, RunStatus, fit_name

_MAX_NAME_LENGTH = 128
_FINISH_TIMEOUT_S = 60  # by default, `finish` waits indefinitely for an unreachable server


def check_access() -> None:
    """Raises `UsageError` if the mode requires credentials and none are configured."""
    try:
        if _is_online() and not wandb.login(prompt=False, verify=False):
            raise UsageError(
                "trackers has wandb, but there are no W&B credentials; run `wandb login`, "
                "set WANDB_API_KEY, or set WANDB_MODE=offline"
            )
    finally:
        # A sweep's jobs would inherit WANDB_SERVICE, the address of this process's wandb-core.
        wandb.teardown()


def open_run(description: RunDescription) -> WandbRun:
    """Creates or resumes the W&B run with `description.run_id`."""
    return WandbRun(description)


class WandbRun:
    """A `TrackerRun`.

    Online, the server reports the next step. Offline, the client cannot read an earlier
    transaction log, so each process writes the entire history and deletes the earlier log.
    """

    def __init__(self, description: RunDescription) -> None:
        root_directory = os.environ.get("WANDB_DIR") or description.workdir.absolute()
        self._run = wandb.init(
            id=description.run_id,
            name=fit_name(description.name, _MAX_NAME_LENGTH),
            group=description.group and fit_name(description.group, _MAX_NAME_LENGTH),
            project=wandb.setup().settings.project or DEFAULT_PROJECT,
            dir=root_directory,
            config=description.settings,
            allow_val_change=True,  # execution keys may change on resume
            resume="allow" if _is_online() else None,
            reinit="create_new",  # the runs of a group are open at the same time
            settings=wandb.Settings(
                console="off",
                quiet=True,
                finish_timeout=_FINISH_TIMEOUT_S,
                disable_git=True,
                save_code=False,
                x_save_requirements=False,
                # System monitoring can query a cloud provider's metadata address.
                x_disable_stats=True,
                x_disable_meta=True,
                x_disable_machine_info=True,
            ),
        )
        self._first_step = self._run.step
        if self._run.offline:
            directory = Path(self._run.settings.sync_dir)
            for path in directory.parent.glob(f"offline-run-*-{description.run_id}*"):
                if path != directory:
                    shutil.rmtree(path)

    def send_row(self, step: int, metrics: Mapping[str, float]) -> None:
        if step >= self._first_step:
            self._run.log(dict(metrics), step=step, commit=True)

    def send_summary(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.summary.update(dict(metrics))

    def close(self, status: RunStatus) -> None:
        self._run.finish(exit_code=int(status != "FINISHED"))


def _is_online() -> bool:
    return wandb.setup().settings.mode not in ("offline", "dryrun", "disabled")
