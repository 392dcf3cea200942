"""Trains `tsc/network` on public scenarios, and tabulates its delay with the baselines'.

    python -m benchmarks.networks --workdir=runs/networks --protocol=resco

ROADJAX_DATA must name the directory that contains the scenarios. The same command resumes.
"""

import argparse
import csv
import json
import subprocess
from pathlib import Path
from statistics import fmean, geometric_mean, median

from more_itertools import map_reduce
from tabulate import tabulate

from benchmarks.environment import get_data_path
from benchmarks.processes import build_train_command

RESCO = (
    *("cologne1", "cologne3", "cologne8", "ingolstadt1", "ingolstadt7", "ingolstadt21"),
    *("grid4x4", "arterial4x4"),
)
SCENARIOS = {name: f"resco/{name}/{name}.sumocfg" for name in RESCO} | {
    "berlin": "networks/berlin_doerpfeldstr/all_modes.sumocfg",
    "bologna": "networks/bologna_acosta/run.sumocfg",
    "hamburg": "networks/hamburg_tavf/run_simulation.sumocfg",
    "braunschweig": "networks/braunschweig_fokr/fokr_bs_demo.sumocfg",
}
# These settings apply to the baselines too.
SCENARIO_OVERRIDES = {
    ("arterial4x4", "resco"): {"timing.decision_s": 5, "timing.yellow_s": 2},
    ("braunschweig", "safe"): {"duration_s": 900, "evaluation.episodes": 5},
}
_RULE_BASED_AGENTS = ("FIXED", "MAXWAVE", "MAXPRESSURE", "STOCHASTIC")


def _list_baselines(name: str) -> tuple[str, ...]:
    """Returns the baselines. Scenarios outside RESCO are slow to simulate, and get only `fixed`."""
    return ("fixed", "actuated", "max-pressure", "max-wave") if name in RESCO else ("fixed",)


def read_best_published_delay_s(name: str) -> float:
    """Returns the delay in the best training episode of RESCO's best learning agent on `name`."""
    with get_data_path("resco/published.csv").open() as file:
        return min(
            float(row["best"])
            for row in csv.DictReader(file)
            if (row["metric"], row["scenario"]) == ("timeLoss", name)
            and row["agent"] not in _RULE_BASED_AGENTS
        )


def _train_controller(workdir: Path, name: str, protocol: str, seed: int) -> dict:
    settings: dict = {
        "scenario": get_data_path(SCENARIOS[name]),
        "protocol": protocol,
        "seed": seed,
    }
    settings["evaluation.baselines"] = ",".join(_list_baselines(name) if seed == 0 else ())
    settings |= SCENARIO_OVERRIDES.get((name, protocol), {})
    command = [
        *build_train_command("tsc/network", workdir / protocol / name / str(seed), settings),
        "--json",
    ]
    return json.loads(subprocess.check_output(command))["controllers"]


def format_delay(summaries: list[dict]) -> str:
    """Formats the mean delay, its spread and the gridlock count, from a summary per seed.

    The spread is the confidence interval for one summary, and the range of the means for several.
    """
    means_s = [summary["delay_s"]["mean"] for summary in summaries]
    spread = f"± {summaries[0]['delay_s']['ci95']:.1f}"
    if len(summaries) > 1:
        spread = f"({min(means_s):.1f} to {max(means_s):.1f})"
    gridlocks = sum(len(summary["gridlocked_seeds"]) for summary in summaries)
    return f"{fmean(means_s):.1f} {spread}" + f" [{gridlocks}]" * bool(gridlocks)


def _build_row(workdir: Path, name: str, protocol: str, seed_count: int) -> dict:
    runs = [_train_controller(workdir, name, protocol, seed) for seed in range(seed_count)]
    learned = [run["learned"] for run in runs]
    delays_s = [delay_s for summary in learned for delay_s in summary["delay_s"]["values"]]
    row: dict = {"Scenario": name} | {
        baseline: format_delay([runs[0][baseline]]) for baseline in _list_baselines(name)
    }
    reference_s = min(runs[0][baseline]["delay_s"]["mean"] for baseline in _list_baselines(name))
    if protocol == "resco":
        reference_s = row["Published"] = read_best_published_delay_s(name)
    return row | {
        "Learned": format_delay(learned),
        "Median": median(delays_s),
        "Worst": max(delays_s),
        "Ratio": fmean(delays_s) / reference_s,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--protocol", choices=("safe", "resco"), default="safe")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=RESCO)
    parser.add_argument("--seeds", type=int, default=3, help="number of training seeds")
    flags = parser.parse_args()
    rows = [_build_row(flags.workdir, s, flags.protocol, flags.seeds) for s in flags.scenarios]
    for table in map_reduce(rows, tuple).values():  # one for each set of columns
        formats = [".2f" if key in ("Published", "Ratio") else ".1f" for key in table[0]]
        print(tabulate(table, "keys", "pipe", formats), end="\n\n")
        print(f"Geometric mean of the ratios: {geometric_mean(r['Ratio'] for r in table):.2f}\n")


if __name__ == "__main__":
    main()
