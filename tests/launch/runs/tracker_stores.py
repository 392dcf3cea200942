"""Reads back what the real clients stored: W&B's offline logs, and MLflow's local store."""

import json
import struct
from typing import NamedTuple

_BLOCK_SIZE, _HEADER_SIZE = 32768, 7
_FULL_FRAGMENT, _LAST_FRAGMENT = 1, 4


class StoredRun(NamedTuple):
    run_id: str
    name: str
    group: str | None
    settings: dict[str, str]
    history: dict[str, list[tuple[int, float]]]  # by metric: each (step, value)
    summary: dict[str, float]  # the metrics named result/...
    status: str | int | None  # MLflow's status, or W&B's exit code


def read_mlflow_runs(experiment_name="roadjax"):
    from mlflow import MlflowClient

    client, runs = MlflowClient(), []
    for run in client.search_runs([client.get_experiment_by_name(experiment_name).experiment_id]):
        history, summary = {}, {}
        for key in run.data.metrics:
            points = [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, key)]
            if key.startswith("result/"):
                [(_, summary[key])] = points
            else:
                history[key] = sorted(points)
        identity = run.info.run_id, run.info.run_name, run.data.tags.get("roadjax.group")
        runs.append(StoredRun(*identity, run.data.params, history, summary, run.info.status))
    return sorted(runs, key=lambda run: run.name)


def read_wandb_runs(directory):
    runs = map(_read_wandb_run, directory.rglob("offline-run-*/*.wandb"))
    return sorted(runs, key=lambda run: run.name)


def _read_wandb_run(path):
    run, history, summary, exit_code = None, {}, {}, None
    for record in _read_wandb_records(path):
        match record.WhichOneof("record_type"):
            case "run":
                run = record.run
            case "history":
                row = _decode_items(record.history.item)
                for key in (key for key in row if not key.startswith("_")):
                    history.setdefault(key, []).append((record.history.step.num, row[key]))
            case "summary":
                summary |= _decode_items(record.summary.update)
            case "exit":
                exit_code = record.exit.exit_code
    settings = {key: str(value) for key, value in _decode_items(run.config.update).items()}
    summary = {key: value for key, value in summary.items() if key.startswith("result/")}
    identity = run.run_id, run.display_name, run.run_group or None
    return StoredRun(*identity, settings, history, summary, exit_code)


def _decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _read_wandb_records(path):
    """A .wandb file is a 7-byte header, followed by protocol buffers in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    contents, offset, payload = path.read_bytes(), _HEADER_SIZE, b""
    while offset + _HEADER_SIZE <= len(contents):
        if (remaining_size := _BLOCK_SIZE - offset % _BLOCK_SIZE) < _HEADER_SIZE:
            offset += remaining_size
            continue
        _, size, fragment_type = struct.unpack_from("<IHB", contents, offset)
        offset += _HEADER_SIZE + size
        payload += contents[offset - size : offset]
        if fragment_type in (_FULL_FRAGMENT, _LAST_FRAGMENT):
            yield Record.FromString(payload)
            payload = b""
