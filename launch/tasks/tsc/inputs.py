"""Digests of the files that a signal-control run reads, keyed as in `launch.runs.provenance`."""

import contextlib
from pathlib import Path

from ml_collections import ConfigDict

from launch.runs import run_files
from launch.runs.state_reader import read_state_in_subprocess
from launch.task import StateReader
from launch.tasks.tsc.controllers.names import is_run_name, list_controller_names
from launch.tasks.tsc.controllers.stored_runs import compute_run_digest, format_run_label
from tsc.cache_keys import compute_digest
from tsc.config import SYNTHETIC_SCENARIOS
from tsc.errors import SumoMissingError
from tsc.sumo.simulator import Simulator, parse_synthetic_seed


def is_scenario_file(scenario: str) -> bool:
    """Returns whether `scenario` is a path, as opposed to the name of a generated scenario."""
    return scenario not in ("paper", SYNTHETIC_SCENARIOS) and parse_synthetic_seed(scenario) is None


def digest_inputs(
    config: ConfigDict, read_state: StateReader = read_state_in_subprocess
) -> dict[str, str]:
    """Returns the digest of each existing input by label.

    The scenario is omitted if SUMO is missing or the run does not simulate.
    """
    uses_simulator = (
        not config.replay.path or config.validation.episodes or config.evaluation.episodes
    )
    if uses_simulator and is_scenario_file(config.scenario) and _path_exists(config.scenario):
        with contextlib.suppress(SumoMissingError), Simulator(config) as simulator:
            return digest_opened_inputs(config, simulator, read_state=read_state)
    return digest_opened_inputs(config, simulator=None, read_state=read_state)


def digest_opened_inputs(
    config: ConfigDict, simulator: Simulator | None, read_state: StateReader | None = None
) -> dict[str, str]:
    """Returns the digests of `digest_inputs`, without loading the scenario again.

    Args:
        config: The run's config.
        simulator: The loaded scenario, or None to omit its digest.
        read_state: Reads a controller's checkpoint. By default, this process reads it.
    """
    digests: dict[str, str] = {}
    is_trained = not config.policy.controller
    dataset, weights = (config.replay.path, config.model.weights) if is_trained else ("", "")
    if simulator and is_scenario_file(config.scenario):
        label = f"the scenario {config.scenario}"
        labels = label, f"a speed sign's, rerouter's or calibrator's file in {label}"
        digests |= zip(labels, simulator.scenario.files_digest.split("+"), strict=False)
    if dataset and _path_exists(metadata_path := Path(dataset, "metadata.json").expanduser()):
        provenance = run_files.read_json(metadata_path).get("provenance")
        digests[f"the replay dataset {dataset}"] = compute_digest(provenance)
    if weights not in ("", "pretrained") and _path_exists(weights):
        from tsc.models.weights import load_weights

        digests[f"the weights file {weights}"] = compute_digest(load_weights(weights))
    for name in list_controller_names(config):
        if is_run_name(name) and _path_exists(name):
            digests[format_run_label(name)] = compute_run_digest(
                Path(name).expanduser(), read_state
            )
    return digests


def recover_input_digests(workdir: Path) -> dict[str, str]:
    """Returns the digests that the dataset provenance in `result.json` implies."""
    if not (workdir / run_files.RESULT_FILE).exists():
        return {}
    settings = run_files.read_settings(workdir)
    provenance = run_files.read_json(workdir / run_files.RESULT_FILE)["replay"]
    if dataset := settings["replay.path"]:
        return {f"the replay dataset {dataset}": compute_digest(provenance)}
    if is_scenario_file(scenario := settings["scenario"]):
        return {f"the scenario {scenario}": provenance["scenario_digest"]}
    return {}


def _path_exists(path: str | Path) -> bool:
    return Path(path).expanduser().exists()
