"""Rows of the speed table: our measurements and a reference's, interleaved."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import cycle
from pathlib import Path
from statistics import median

from benchmarks.processes import Measurement


@dataclass(frozen=True)
class Row:
    """One comparison of roadjax with a reference implementation."""

    work: str
    reference: str
    target: float | None  # minimum ratio of the reference's time to ours
    our_results: Sequence[Measurement]
    peer_results: Sequence[Measurement]  # interleaved with ours, or only one
    _: KW_ONLY
    quality: dict = field(default_factory=dict)  # the metrics of `meets_quality`
    meets_quality: bool = True  # whether our accuracy is at least the reference's

    def summarize_results(self) -> dict:
        """Returns JSON values. The ratio is 0 if we miss the quality condition or the goal."""
        ratios = [
            peer.seconds / ours.seconds if self.meets_quality and ours.reached_goal else 0.0
            for ours, peer in zip(self.our_results, cycle(self.peer_results), strict=False)
        ]
        return {
            "name": f"{self.work} / {self.reference}",
            "ratio": median(ratios),
            "target": self.target,
            "lowest": min(ratios),
            "highest": max(ratios),
            "runs": len(ratios),
            "stopped": not all(measurement.reached_goal for measurement in self.peer_results),
            "ours": _summarize_measurements(self.our_results),
            "reference": _summarize_measurements(self.peer_results),
            "quality": self.quality,
        }


def _summarize_measurements(measurements: Sequence[Measurement]) -> dict:
    return {
        "configuration": measurements[0].configuration,
        "seconds": median(measurement.seconds for measurement in measurements),
        "compile_s": max(measurement.compile_s for measurement in measurements),
        "peak_gb": max(measurement.peak_gb for measurement in measurements),
    }


def measure_interleaved(
    repeats: int, *sides: Callable[[Path], Measurement]
) -> list[list[Measurement]]:
    """Returns each side's measurements. The sides of a repetition share a new directory."""
    repetitions = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as directory:
            repetitions.append([side(Path(directory)) for side in sides])
    return [list(measurements) for measurements in zip(*repetitions, strict=True)]


def select_timings(measurements: Sequence[Measurement], name: str = "seconds") -> list[Measurement]:
    """Applies `Measurement.select_timing` to each measurement."""
    return [measurement.select_timing(name) for measurement in measurements]


def select_fastest(
    results_by_configuration: Mapping[str, Sequence[Measurement]],
) -> list[Measurement]:
    """Returns the measurements of the configuration with the lowest median time, with its name.

    A configuration that missed its goal in any repetition is selected only if all of them did.
    """

    def compute_rank(name: str) -> tuple[bool, float]:
        results = results_by_configuration[name]
        return not all(r.reached_goal for r in results), median(r.seconds for r in results)

    name = min(results_by_configuration, key=compute_rank)
    return [
        replace(measurement, configuration=name) for measurement in results_by_configuration[name]
    ]


def split_by_configuration(
    measurements: Sequence[Measurement], suffix: str = ""
) -> dict[str, list[Measurement]]:
    """Splits the results of a script that reports {configuration: seconds} and its `compile_s`."""
    names = [name for name in measurements[0].metrics if name != "compile_s"]
    return {f"{name}{suffix}": select_timings(measurements, name) for name in names}
