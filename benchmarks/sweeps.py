"""A sweep of NFQI seeds compared with separate runs, and the listing of a large sweep.

python -m benchmarks.sweeps [--updates=20000] [--logs=DIR] [--separate=16]
"""

import argparse
import shlex
import tempfile
from pathlib import Path

from benchmarks.processes import ROADJAX, measure_commands
from launch.sweep.local_executor import LocalExecutor

SEED_COUNT = 16
_LARGE_SWEEP_SOURCE = """
import launch, scipy.stats, tsc
get_config = tsc.default_config
def get_sweep():
    rates, discounts = scipy.stats.loguniform(1e-4, 1e-2), scipy.stats.uniform(0, 0.9)
    axes = {"nfqi.learning_rate": rates, "nfqi.discount": discounts}
    return launch.Sweep(launch.sample(axes, 1000))
"""


def _measure_cli_seconds(*arguments: object) -> float:
    return measure_commands([*ROADJAX, *arguments]).seconds


def _measure_separate_runs_s(flags: list[str], directory: Path, count: int) -> float:
    """Returns the time of `count` runs, in one sequential queue per core or GPU."""
    executor = LocalExecutor(directory, None)
    slots = executor.allocate_slots(min(executor.slot_count, count))
    queues = []
    for i, (cores, gpu, _) in enumerate(slots):
        runs = (
            shlex.join(
                [*ROADJAX, "train", *flags, f"--config.seed={n}", f"--workdir={directory}/{n}"]
            )
            for n in range(i, count, len(slots))
        )
        pinning_prefix = [
            "env",
            f"CUDA_VISIBLE_DEVICES={gpu}",
            "taskset",
            "-c",
            ",".join(map(str, cores)),
        ]
        queues.append([*pinning_prefix, "sh", "-c", " && ".join(runs)])
    return measure_commands(*queues).seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweeps", description=__doc__)
    parser.add_argument("--updates", type=int, default=20_000)
    parser.add_argument(
        "--logs", type=Path, help="the paper's dataset; with it, SUMO is not needed"
    )
    separate_help = "number of separate runs to time; use a multiple of the core or GPU count"
    parser.add_argument("--separate", type=int, default=SEED_COUNT, help=separate_help)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "thousand.py").write_text(_LARGE_SWEEP_SOURCE)
        list_flags = [
            f"--config={directory}/thousand.py",
            f"--workdir={directory}/listed",
            "--list",
        ]
        list_s = _measure_cli_seconds("sweep", *list_flags)
        print(f"validating and listing 1,000 variants: {list_s:.1f} s", flush=True)

        if not (dataset_path := flags.logs):
            dataset_path = directory / "replay"
            _measure_cli_seconds("tsc", "collect", "paper", f"--out={dataset_path}")
        settings = {"replay.path": dataset_path, "nfqi.updates": flags.updates}
        settings |= {"validation.episodes": 0, "evaluation.episodes": 0}
        config_flags = ["--config=tsc/paper", *(f"--config.{k}={v}" for k, v in settings.items())]
        sweep_s = _measure_cli_seconds(
            "sweep", *config_flags, f"--seeds={SEED_COUNT}", f"--workdir={directory}/sweep"
        )
        print(f"a sweep of {SEED_COUNT} seeds: {sweep_s:.0f} s", flush=True)
        separate_s = _measure_separate_runs_s(config_flags, directory, flags.separate)
        print(
            f"{flags.separate} separate runs, one at a time on each core or GPU: {separate_s:.0f} s"
        )
        ratio = (sweep_s / SEED_COUNT) / (separate_s / flags.separate)
        print(f"per seed, the sweep takes {ratio:.2f} of their time")


if __name__ == "__main__":
    main()
