"""Tabulates the pretrained controller's delay on public scenarios, which it was not trained on.

    python -m benchmarks.pretrained --workdir=runs/pretrained

ROADJAX_DATA must name the directory that contains the scenarios. The same command resumes.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate

from benchmarks.environment import get_data_path
from benchmarks.networks import (
    RESCO,
    SCENARIO_OVERRIDES,
    SCENARIOS,
    format_delay,
    read_best_published_delay_s,
)
from benchmarks.processes import ROADJAX, build_train_command

_CONDITIONS: dict[str, dict] = {
    "safe": {},
    "resco": {"protocol": "resco"},
    "faulty": {"faults.missing": 0.1, "faults.noisy": 0.1},
}


def _evaluate_controller(workdir: Path, condition: str, name: str, controller: str) -> dict:
    path = workdir / f"{condition}-{name}-{controller}.json"
    if not path.exists():
        settings = _CONDITIONS[condition]
        settings = settings | SCENARIO_OVERRIDES.get((name, settings.get("protocol", "safe")), {})
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        command = [
            *ROADJAX,
            "tsc",
            "evaluate",
            get_data_path(SCENARIOS[name]),
            f"--controller={controller}",
        ]
        path.write_bytes(subprocess.check_output([*command, *flags, "--json"]))
    return json.loads(path.read_bytes())["controllers"][controller]


def _train_controller(workdir: Path, name: str, config: str) -> dict:
    settings = {"scenario": get_data_path(SCENARIOS[name]), "evaluation.episodes": 20}
    command = build_train_command(
        f"tsc/{config}", workdir / config / name, settings | {"evaluation.baselines": ""}
    )
    return json.loads(subprocess.check_output([*command, "--json"]))["controllers"]["learned"]


def _format_cells(summaries: dict[str, dict], ratio_column: str, reference_s: float) -> dict:
    cells = {name: format_delay([summary]) for name, summary in summaries.items()}
    return cells | {"Ratio": _get_mean_delay_s(summaries[ratio_column]) / reference_s}


def _get_mean_delay_s(summary: dict) -> float:
    return summary["delay_s"]["mean"]


def _build_resco_row(workdir: Path, name: str) -> dict:
    ours = _evaluate_controller(workdir, "resco", name, "pretrained")
    best_s = read_best_published_delay_s(name)
    cells = _format_cells({"`pretrained`": ours}, "`pretrained`", best_s)
    return {"Published": best_s} | cells | {"Worst": f"{ours['worst']['delay_s']:.1f}"}


def _build_safe_row(workdir: Path, name: str) -> dict:
    controllers = ("fixed", "max-pressure", "pretrained")
    fixed, max_pressure, ours = summaries = [
        _evaluate_controller(workdir, "safe", name, controller) for controller in controllers
    ]
    by_name = {
        f"`{controller}`": summary
        for controller, summary in zip(controllers, summaries, strict=True)
    }
    waits = (f"{summary['pedestrian_wait_s']['mean']:.1f}" for summary in summaries)
    return _format_cells(
        by_name, "`pretrained`", min(map(_get_mean_delay_s, (fixed, max_pressure)))
    ) | {
        "New gridlocks": len(set(ours["gridlocked_seeds"]) - set(fixed["gridlocked_seeds"])),
        "Pedestrians' wait": " / ".join(waits) if ours["pedestrians"]["mean"] else "",
    }


def _build_faulty_row(workdir: Path, name: str) -> dict:
    fixed_s = _get_mean_delay_s(_evaluate_controller(workdir, "safe", name, "fixed"))
    return _format_cells(
        {"Faulty": _evaluate_controller(workdir, "faulty", name, "pretrained")}, "Faulty", fixed_s
    )


def _build_finetune_row(workdir: Path, name: str) -> dict:
    scratch, finetuned = (
        _train_controller(workdir, name, config) for config in ("network", "finetune")
    )
    return _format_cells(
        {"From scratch": scratch, "Fine-tuned": finetuned}, "Fine-tuned", _get_mean_delay_s(scratch)
    )


_TABLES: dict[str, tuple[Callable[[Path, str], dict], tuple[str, ...]]] = {
    "resco": (_build_resco_row, RESCO),
    "safe": (_build_safe_row, tuple(SCENARIOS)),
    "faulty": (_build_faulty_row, tuple(SCENARIOS)),
    "finetune": (_build_finetune_row, RESCO),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--tables", nargs="+", choices=_TABLES, default=list(_TABLES))
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    flags = parser.parse_args()
    flags.workdir.mkdir(parents=True, exist_ok=True)
    for build_row, names in map(_TABLES.__getitem__, flags.tables):
        selected_names = (name for name in names if name in flags.scenarios)
        if rows := [{"Scenario": name} | build_row(flags.workdir, name) for name in selected_names]:
            print(tabulate(rows, "keys", "pipe", ".2f"), end="\n\n")
            ratios = [float(row["Ratio"]) for row in rows]
            print(f"Geometric mean of the ratios: {geometric_mean(ratios):.3f}\n")


if __name__ == "__main__":
    main()
