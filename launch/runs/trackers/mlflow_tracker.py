"""MLflow. Import this module through `launch.runs.trackers.clients`."""

import os
import re
import time
from collections.abc import Mapping

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param

from launch.runs.trackers.interface import DEFAULT_PROJECT, RunDescription, RunStatus, fit_name

_MAX_NAME_LENGTH = 250
_ID_TAG, _GROUP_TAG = "roadjax.id", "roadjax.group"


def check_access() -> None:
    """Opens the store and the experiment, so that a sweep's jobs do not race to create them."""
    _resolve_experiment_id(MlflowClient())


def open_run(description: RunDescription) -> MlflowRun:
    """Creates or resumes the MLflow run that is tagged with `description.run_id`."""
    return MlflowRun(description)


def format_key(name: str) -> str:
    """Returns `name` as an MLflow key: a normalized relative path of a restricted alphabet."""
    segments = (re.sub(r"[^\w.\- :]|^\.+|^$", "_", segment) for segment in name.split("/"))
    return fit_name(name, _MAX_NAME_LENGTH, "/".join(segments))


class MlflowRun:
    """A `TrackerRun`. The store reports the last step of each metric."""

    def __init__(self, description: RunDescription) -> None:
        self._client = client = MlflowClient()
        experiment_id = _resolve_experiment_id(client)
        if matches := client.search_runs(
            [experiment_id], f"tags.`{_ID_TAG}` = '{description.run_id}'"
        ):
            run = matches[0]
            client.update_run(run.info.run_id, status="RUNNING")
        else:
            tags = {_ID_TAG: description.run_id}
            tags |= {_GROUP_TAG: description.group} if description.group else {}
            name = fit_name(description.name, _MAX_NAME_LENGTH)
            run = client.create_run(experiment_id, tags=tags, run_name=name)
        self._run_id = run.info.run_id
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        # Parameters are immutable, so an execution key that changes on resume keeps its value.
        parameters = [
            Param(key, str(value))
            for name, value in description.settings.items()
            if (key := format_key(name)) not in run.data.params
        ]
        client.log_batch(self._run_id, params=parameters, synchronous=True)

    def send_row(self, step: int, metrics: Mapping[str, float]) -> None:
        timestamp_ms = time.time_ns() // 10**6
        new_metrics = [
            Metric(key, float(value), timestamp_ms, step)
            for name, value in metrics.items()
            if step > self._last_steps.get(key := format_key(name), -1)
        ]
        self._client.log_batch(self._run_id, metrics=new_metrics, synchronous=True)

    def send_summary(self, step: int, metrics: Mapping[str, float]) -> None:
        self.send_row(step, metrics)

    def close(self, status: RunStatus) -> None:
        self._client.set_terminated(self._run_id, status)


def _resolve_experiment_id(client: MlflowClient) -> str:
    """Returns the experiment that the environment names, and creates it if it is named by name."""
    if experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return client.get_experiment(experiment_id).experiment_id
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_PROJECT
    if not (experiment := client.get_experiment_by_name(name)):
        try:
            return client.create_experiment(name)
        except MlflowException:  # another process may have created it
            if not (experiment := client.get_experiment_by_name(name)):
                raise
    return experiment.experiment_id
