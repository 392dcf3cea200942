"""Compares controllers trained in the JAX simulator with `tsc/network`'s, by their delay in SUMO.

    python -m benchmarks.jaxsim_transfer --workdir=runs/transfer

ROADJAX_DATA must name the directory that contains RESCO's scenarios. The same command resumes.
"""

import argparse
import json
import resource
import subprocess
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

from benchmarks.environment import get_data_path
from benchmarks.networks import RESCO, SCENARIO_OVERRIDES, SCENARIOS, format_delay
from benchmarks.processes import ROADJAX, build_train_command
from roadjax_common.cache import load_or_compute_json

_REFERENCE_CONFIG = "tsc/network"


def _measure_run(workdir: Path, config_name: str, scenario_name: str) -> dict:
    """Returns the CPU time of training alone, and the summary of 10 evaluation episodes."""
    directory = workdir / config_name.replace("/", "-") / scenario_name
    settings = {"scenario": get_data_path(SCENARIOS[scenario_name]), "protocol": "resco"}
    settings |= SCENARIO_OVERRIDES.get((scenario_name, "resco"), {}) | {"sumo.workers": 1}

    def measure_training_s() -> float:
        command = build_train_command(config_name, directory, settings | {"evaluation.episodes": 0})
        start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_s

    def evaluate_run() -> dict:
        flags = (f"--config.{key}={value}" for key, value in settings.items() if key != "scenario")
        command = [*ROADJAX, "tsc", "evaluate", str(settings["scenario"]), *flags, "--episodes=10"]
        output = subprocess.check_output([*command, f"--controller={directory}", "--json"])
        return json.loads(output)["controllers"][str(directory)]

    directory.parent.mkdir(parents=True, exist_ok=True)
    cpu_s = load_or_compute_json(directory.with_suffix(".time.json"), measure_training_s)
    return {"cpu_s": cpu_s} | load_or_compute_json(directory.with_suffix(".json"), evaluate_run)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.jaxsim_transfer", description=__doc__
    )
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--config", default="tsc/network_jax", help="the config that uses JAX")
    parser.add_argument("--scenarios", nargs="+", choices=RESCO, default=RESCO)
    flags = parser.parse_args()
    rows: list[list] = []
    for name in flags.scenarios:
        reference, run = (
            _measure_run(flags.workdir, config, name)
            for config in (_REFERENCE_CONFIG, flags.config)
        )
        ratio = run["delay_s"]["mean"] / reference["delay_s"]["mean"]
        delays = format_delay([reference]), format_delay([run])
        rows.append([name, *delays, ratio, reference["cpu_s"], run["cpu_s"]])
    headings = [
        "Scenario",
        "Trained in SUMO",
        "Trained in JAX",
        "Ratio",
        "SUMO, CPU s",
        "JAX, CPU s",
    ]
    print(tabulate(rows, headings, "pipe", ["", "", "", ".2f", ".0f", ".0f"]))
    print(f"\nGeometric mean of the ratios: {geometric_mean(row[3] for row in rows):.2f}")


if __name__ == "__main__":
    main()
