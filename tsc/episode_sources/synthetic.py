"""Episodes for pretraining, where the seed determines the network, demand, timing and faults."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tsc.collection import build_provenance
from tsc.config import MAX_SEED, default_config
from tsc.controllers.interface import ControllerFactory
from tsc.controllers.rule_binding import bind_mask_rules
from tsc.controllers.rules.interface import BoundRule
from tsc.data.dataset import Dataset, open_dataset, write_dataset
from tsc.data.episode_metrics import EpisodeMetrics
from tsc.evaluation.comparison import add_paired_differences
from tsc.evaluation.metrics import summarize_episodes
from tsc.models.lane_graph import build_lane_graph
from tsc.models.padding import PaddingShape, fits_padding
from tsc.scenarios.synthetic.sampling import sample_weighted
from tsc.sensors.faults import NO_FAULTS, FaultConfig
from tsc.signals.timing import PROTOCOLS, Timing
from tsc.sumo import rollouts
from tsc.sumo.loading.scenario import Scenario, load_scenario
from tsc.sumo.runtime.session import RESCO_INSERTION_OPTIONS, LaunchConfig
from tsc.sumo.runtime.workers import WorkerPool
from tsc.sumo.writers.synthetic import write_synthetic_scenario

# A sampled network that does not fit this shape is rejected.
PADDING = PaddingShape(lane_count=128, signal_count=24, phase_count=8, edge_count=256)
_MAX_FAULT_RATE = 0.15
_SHORT_DECISION_PROBABILITY = 0.25  # under `resco`, of a decision every 5 s
_RESCO_INSERTION_PROBABILITY = 0.5


class ScenarioDistribution(NamedTuple):
    """The settings of `config.towns`."""

    decisions: int
    resco_share: float
    faulty_share: float


@dataclass
class SyntheticSource:
    """An `EpisodeSource` that stores one dataset per episode, in `directory/<seed>`.

    Attributes:
        distribution: The distribution of scenarios.
        workers: Run the episodes.
        mask_rules: Restrict the recorded action mask; the result of `bind_mask_rules`.
    """

    distribution: ScenarioDistribution
    workers: WorkerPool
    mask_rules: Sequence[BoundRule] = field(
        default_factory=lambda: bind_mask_rules(default_config().policy)
    )
    is_asynchronous = True

    def start_collection(
        self,
        create_controller: ControllerFactory,
        seeds: Sequence[int],
        exploration: float,
        directory: Path,
        round_number: int,
    ) -> Iterable[None]:
        directory.mkdir(parents=True, exist_ok=True)
        missing_seeds = [seed for seed in seeds if not (directory / str(seed)).exists()]
        arguments = self.distribution, self.mask_rules, create_controller, exploration, directory
        return self.workers.map(partial(_collect_episode, *arguments), missing_seeds)

    def open_datasets(
        self, seeds: Sequence[int], directory: Path, round_number: int
    ) -> list[Dataset]:
        return [open_dataset(directory / str(seed)) for seed in seeds]

    def compare_controllers(
        self, factories: Mapping[str, ControllerFactory], seeds: Sequence[int]
    ) -> dict[str, dict]:
        job = partial(_measure_controllers, self.distribution, list(factories.values()))
        metrics_by_controller = zip(*self.workers.map(job, seeds), strict=True)
        summaries = {
            name: summarize_episodes(episode_metrics, ["of each town"])  # a key in `result.json`
            for name, episode_metrics in zip(factories, metrics_by_controller, strict=True)
        }
        return add_paired_differences(summaries)


def sample_scenario(
    distribution: ScenarioDistribution, seed: int, directory: Path
) -> tuple[Scenario, str, Timing]:
    """Returns a scenario, the name of its protocol, and its timing, which can vary that protocol.

    Args:
        distribution: The episode length, and the probabilities of RESCO's timing and of faults.
        seed: Determines the result.
        directory: Receives the scenario's files, and must outlive its episodes.
    """
    rng = np.random.default_rng([seed, 1])
    protocol = "resco" if rng.random() < distribution.resco_share else "safe"
    timing = PROTOCOLS[protocol]
    if protocol == "resco" and rng.random() < _SHORT_DECISION_PROBABILITY:
        timing = replace(timing, decision_s=5.0, yellow_s=sample_weighted(rng, {2.0: 2, 3.0: 1}))
    faults = FaultConfig(*rng.uniform(0, _MAX_FAULT_RATE, 3).tolist())
    faults = faults if rng.random() < distribution.faulty_share else NO_FAULTS
    options = RESCO_INSERTION_OPTIONS if rng.random() < _RESCO_INSERTION_PROBABILITY else ()
    duration_s = distribution.decisions * timing.decision_s
    for network_seed in count(seed, MAX_SEED + 1):  # the stride avoids every other episode's seed
        sumocfg = write_synthetic_scenario(directory / "synthetic", network_seed, duration_s)
        scenario = load_scenario(LaunchConfig(sumocfg, overrides=options), 1.0, 0.0, directory)
        if fits_padding(build_lane_graph(scenario.network, timing), PADDING):
            break
    return replace(scenario, faults=faults), protocol, timing


def _collect_episode(
    distribution: ScenarioDistribution,
    mask_rules: Sequence[BoundRule],
    create_controller: ControllerFactory,
    exploration: float,
    directory: Path,
    seed: int,
    scratch_directory: Path,
) -> None:
    """Runs in a worker."""
    scenario, protocol, timing = sample_scenario(distribution, seed, scratch_directory)
    controller = create_controller(scenario.network, timing)
    episode = rollouts.record_episode(
        scenario, controller, exploration, True, seed, scratch_directory, mask_rules=mask_rules
    )
    provenance = build_provenance(
        scenario, protocol, 1.0, controller, [seed], exploration, mask_rules
    )
    write_dataset(directory / str(seed), [episode], provenance, scenario.network, scratch_directory)


def _measure_controllers(
    distribution: ScenarioDistribution,
    factories: Sequence[ControllerFactory],
    seed: int,
    scratch_directory: Path,
) -> list[EpisodeMetrics]:
    """Runs in a worker. `paper_wait_s` is averaged over signals, whose count varies by seed."""
    scenario, _, timing = sample_scenario(distribution, seed, scratch_directory)
    results = []
    for create_controller in factories:
        controller = create_controller(scenario.network, timing)
        metrics = rollouts.measure_episode(scenario, controller, None, seed, scratch_directory)
        results.append(metrics._replace(paper_wait_s=metrics.paper_wait_s.mean(keepdims=True)))
    return results
