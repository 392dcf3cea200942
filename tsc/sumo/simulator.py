"""Runs the episodes of one scenario in a pool of SUMO workers."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Self
from urllib.parse import unquote

from ml_collections import ConfigDict

from tsc.config import resolve_protocol, resolve_timing
from tsc.config_validation import validate_config, validate_names
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import bind_mask_rules
from tsc.controllers.rules.interface import BoundRule
from tsc.data.episode_metrics import EpisodeMetrics
from tsc.data.episodes import Episode
from tsc.data.provenance import JaxSimulation
from tsc.errors import InputError
from tsc.scenarios.paper_grid import PaperPlan
from tsc.sensors.faults import FaultConfig
from tsc.sumo import rollouts
from tsc.sumo.environment import EnvironmentArrays, build_environment_arrays
from tsc.sumo.loading.scenario import Scenario, load_scenario
from tsc.sumo.runtime.session import RESCO_OPTIONS, LaunchConfig
from tsc.sumo.runtime.warning_log import WarningGroup
from tsc.sumo.runtime.workers import WorkerPool
from tsc.sumo.writers.paper_grid import write_paper_scenario
from tsc.sumo.writers.synthetic import write_synthetic_scenario

# (items, item count if known, label) -> the same items; for example, a progress bar.
ProgressTracker = Callable[[Iterable, int | None, str], Iterable]
_GUI_SPEEDUP = 10  # relative to real time
_SYNTHETIC_DURATION_S = 1200.0  # if `config.duration_s` is 0


def parse_synthetic_seed(scenario_name: str) -> int | None:
    """Returns the seed in `town:SEED`, or None if `scenario_name` has another form."""
    match = re.fullmatch(r"town:([0-9]{1,10})", scenario_name)
    return int(match[1]) if match else None


def resolve_sumocfg_path(scenario_name: str) -> Path:
    """Returns the absolute path of a scenario's `.sumocfg`, or raises InputError."""
    path = Path(scenario_name).expanduser().absolute()
    if not path.is_file():
        raise InputError(
            f"no scenario file at {path}; give the path of a .sumocfg, paper, or town:SEED"
        )
    if path.name.endswith((".net.xml", ".rou.xml", ".add.xml", ".gz")):
        raise InputError(f"{path} is a SUMO input file; give the .sumocfg that references it")
    if "," in str(path) or "${" in str(path) or unquote(str(path)) != str(path):
        raise InputError(f"SUMO cannot read {path}; use a path with no comma, % or ${{")
    return path


def create_loading_job(
    config: ConfigDict, demand_scale: float, directory: Path
) -> Callable[[object, Path], Scenario]:
    """Returns a worker's job that loads `config.scenario`. The job ignores its arguments.

    Generated and staged files go to `directory`, which must outlive the episodes.
    """
    if config.scenario == "paper":
        plan = PaperPlan(config.paper.phase_s, config.paper.yellow_s)
        sumocfg = write_paper_scenario(directory / f"paper-{demand_scale}", plan, demand_scale)
        demand_scale = 1.0  # already applied to the route file
    elif (seed := parse_synthetic_seed(config.scenario)) is not None:
        duration_s = config.duration_s or _SYNTHETIC_DURATION_S
        sumocfg = write_synthetic_scenario(directory / "synthetic", seed, duration_s)
    else:
        sumocfg = resolve_sumocfg_path(config.scenario)
    overrides = RESCO_OPTIONS if resolve_protocol(config) == "resco" else ()
    launch_config = LaunchConfig(
        sumocfg, config.sumo.backend, config.sumo.binary, overrides=overrides
    )
    load = partial(load_scenario, launch_config, demand_scale, config.duration_s, directory)
    faults = FaultConfig(**config.faults)
    return lambda *_: replace(load(), faults=faults)


class Simulator:
    """Loads `config.scenario`, and runs its episodes in parallel. Use it in a `with` block.

    Args:
        config: The settings, as from `tsc.default_config`.
        track_progress: Wraps each sequence of episodes, for example in a progress bar.
        plugins: The callables that `config` names, other than built-ins, by that name.

    Attributes:
        network: The controllable signals and their lanes.
        timing: The timing constraints of the config's protocol.
        scratch_directory: A temporary directory that is removed on exit, even after a kill.
        jax_simulation: None, except in a `tsc.JaxSimulator`.
    """

    def __init__(
        self,
        config: ConfigDict,
        track_progress: ProgressTracker = lambda items, item_count, label: items,
        plugins: Mapping[str, Callable] | None = None,
    ) -> None:
        validate_names(config, plugins or ())
        validate_config(config)
        self.scenario_name: str = config.scenario
        self.demand_scale: float = config.demand_scale
        self.protocol = resolve_protocol(config)
        self.track_progress = track_progress
        self.jax_simulation: JaxSimulation | None = None
        self.workers = WorkerPool(config.sumo.workers)
        self.scratch_directory = self.workers.scratch_directory
        self._config, self._plugins = copy.deepcopy(config), plugins
        try:
            self.scenario = self._load_scenario()
        except BaseException:
            self.workers.close()
            raise
        self.network = self.scenario.network
        self.timing = resolve_timing(config, self.scenario.step_ms)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    @property
    def records_zones(self) -> bool:
        """Whether episodes have zone features, which the paper's model does not read."""
        return self.protocol != "paper"

    @property
    def mask_rules(self) -> tuple[BoundRule, ...]:
        """The rules of `config.policy` that restrict the action mask of recorded episodes."""
        return bind_mask_rules(self._config.policy, self._plugins) if self.records_zones else ()

    def copy_with_demand_scale(self, demand_scale: float) -> Self:
        """Returns a simulator with another `demand_scale`, which shares this one's workers."""
        simulator = copy.copy(self)
        simulator.demand_scale = demand_scale
        simulator.scenario = simulator._load_scenario()
        return simulator

    def drain_warnings(self) -> list[WarningGroup]:
        """Returns SUMO's warnings since the previous call, by kind and most frequent first."""
        return self.workers.warnings.drain()

    def require_compatible_network(self, controller: Controller) -> None:
        """Raises InputError if `controller` requires other lanes, links or phases."""
        required_network = controller.required_network
        if required_network and not required_network.has_same_layout(self.network):
            raise InputError(
                f"{controller.name} was built for a network with other lanes or phases than "
                f"{self.scenario_name}; use the scenario that it was built for"
            )

    def record_episodes(
        self, controller: Controller, seeds: Sequence[int], exploration: float = 0.0
    ) -> Iterable[Episode]:
        """Returns an iterable of one episode per seed, in order, for a replay dataset.

        Args:
            controller: The behavior policy.
            seeds: SUMO's random seed for each episode.
            exploration: The probability that a random phase replaces a signal's action.
        """
        arguments = self.scenario, controller, exploration, self.records_zones
        job = partial(rollouts.record_episode, *arguments, mask_rules=self.mask_rules)
        return self._run_episodes(job, controller, seeds, "collecting", exploration)

    def measure_episodes(
        self, controller: Controller, seeds: Sequence[int], output_directory: Path | None = None
    ) -> list[EpisodeMetrics]:
        """Returns the metrics of each seed. SUMO's outputs go to `output_directory/<seed>`."""
        output_directory = output_directory and output_directory.absolute()
        job = partial(rollouts.measure_episode, self.scenario, controller, output_directory)
        return list(self._run_episodes(job, controller, seeds, f"evaluating {controller.name}"))

    def measure_mean_delay_s(self, controller: Controller, seeds: Sequence[int]) -> float:
        """Returns the mean delay over `seeds`, faster than `measure_episodes`, for use in a search.

        SUMO's warnings are discarded.
        """
        job = partial(rollouts.measure_mean_delay_s, self.scenario, controller)
        arrays = self._build_arrays(controller)
        return fmean(self.workers.map(partial(job, arrays=arrays), seeds, log_warnings=False))

    def run_in_gui(self, controller: Controller, seed: int) -> float:
        """Runs an episode at a limited speed for sumo-gui, and returns its mean delay in s."""
        self.require_compatible_network(controller)
        launch_config = self.scenario.launch_config
        step_delay_ms = self.scenario.step_ms / _GUI_SPEEDUP
        overrides = (*launch_config.overrides, ("delay", str(step_delay_ms)))
        scenario = replace(self.scenario, launch_config=replace(launch_config, overrides=overrides))
        job = partial(rollouts.measure_mean_delay_s, scenario, controller)
        return next(self.workers.map(job, [seed]))

    def _load_scenario(self) -> Scenario:
        job = create_loading_job(self._config, self.demand_scale, self.scratch_directory)
        # The warnings are discarded, since every episode repeats them.
        [scenario] = self.workers.map(job, [None], log_warnings=False)
        return scenario

    def _validate_episodes(self, controller: Controller, seeds: Sequence[int]) -> None:
        self.require_compatible_network(controller)
        if len(seeds) == 0:
            raise InputError("seeds is empty; give one seed per episode")

    def _run_episodes(
        self,
        job: Callable,
        controller: Controller,
        seeds: Sequence[int],
        label: str,
        exploration: float = 0.0,
    ) -> Iterable:
        self._validate_episodes(controller, seeds)
        job = partial(job, arrays=self._build_arrays(controller, exploration))
        return self.track_progress(self.workers.map(job, seeds), len(seeds), label)

    def _build_arrays(self, controller: Controller, exploration: float = 0.0) -> EnvironmentArrays:
        """Builds the static arrays once for all episodes of a call."""
        has_policy = controller.policy is not None or exploration > 0
        return build_environment_arrays(self.scenario, controller.timing, has_policy)
