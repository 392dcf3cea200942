"""Times each feature and its peer, interleaved. A ratio is the peer's time divided by ours."""

import argparse
import json
import sys

from tabulate import tabulate

from benchmarks.ratios import collection, gpu, inference, learning, limits, training

_QUICK_BENCHMARKS = {
    "answers": limits.measure_startup_rows,
    "collect": collection.measure_collection_rows,
    "updates": learning.measure_update_rows,
    "inference": inference.measure_pytorch_rows,
    "predict": inference.measure_command_rows,
    "runtimes": inference.measure_runtime_rows,
    "step": training.measure_step_rows,
}
_SLOW_BENCHMARKS = {
    "goal": learning.measure_goal_rows,
    "finetune": training.measure_finetune_rows,
    "large-collect": collection.measure_large_collection_rows,
    "large-step": training.measure_large_step_rows,
    "growth": limits.measure_growth_rows,
}
_BENCHMARKS: dict = _QUICK_BENCHMARKS | _SLOW_BENCHMARKS | {"gpu": gpu.measure_gpu_rows}
_HEADINGS = (
    "Work / reference",
    "Ours",
    "Reference",
    "Ratio",
    "Target",
    "Compiling (s)",
    "Peak (GB)",
)


def _format_duration(seconds: float) -> str:
    return (
        f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.{0 if seconds > 99 else 1}f} s"
    )


def _format_side(side: dict) -> str:
    configuration = side["configuration"]
    return _format_duration(side["seconds"]) + f" ({configuration})" * bool(configuration)


def _format_cells(row: dict) -> list[str]:
    sides = row["ours"], row["reference"]
    spread = f" ({row['lowest']:.2f} to {row['highest']:.2f})" * (row["runs"] > 1)
    stopped = "; reference stopped" * row["stopped"]
    missed = ", **missed**" * (row["ratio"] < (row["target"] or 0))
    return [
        row["name"],
        *map(_format_side, sides),
        f"{row['ratio']:.2f}{spread}{stopped}",
        f"{row['target']:g}{missed}" if row["target"] else "",
        " / ".join(f"{side['compile_s']:.0f}" for side in sides),
        " / ".join(f"{side['peak_gb']:.1f}" for side in sides),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--train", action="store_true", help="add the training benchmarks and the other slow ones"
    )
    parser.add_argument("--only", nargs="+", choices=_BENCHMARKS, help="gpu runs only when named")
    parser.add_argument(
        "--repeats", type=int, help="repetitions, or seeds (default: 2, or 3 with --train)"
    )
    parser.add_argument("--json", action="store_true", help="a list of {name, ratio, target, ...}")
    flags = parser.parse_args()
    repeats = (3 if flags.train else 2) if flags.repeats is None else flags.repeats
    if repeats < 1:
        parser.error("--repeats must be 1 or more")
    results = []
    for name in flags.only or [*_QUICK_BENCHMARKS, *(_SLOW_BENCHMARKS if flags.train else ())]:
        for row in _BENCHMARKS[name](repeats):
            results.append(row.summarize_results())
            print(
                *_format_cells(results[-1]),
                row.quality or "",
                sep=" | ",
                file=sys.stderr,
                flush=True,
            )
    table = tabulate(map(_format_cells, results), _HEADINGS, "pipe", disable_numparse=True)
    print(json.dumps(results, indent=1) if flags.json else table)


if __name__ == "__main__":
    main()
