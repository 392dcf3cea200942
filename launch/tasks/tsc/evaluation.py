"""The final comparison of a run's controller with its baselines, which `result.json` stores."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from launch.cache import get_cache_directory
from launch.progress import log_message
from launch.runs.run_files import EVALUATION_SKIPPED
from launch.task import Run
from launch.tasks.tsc.controllers.creation import create_controller
from launch.tasks.tsc.controllers.factories import get_controller_factory
from launch.tasks.tsc.formats import CURVE_METRICS
from launch.tasks.tsc.scenario_warnings import log_sumo_warnings
from roadjax_common.plugins import Plugins
from tsc.config import get_seeds, resolve_protocol
from tsc.controllers.interface import ControllerFactory
from tsc.episode_sources.interface import EpisodeSource
from tsc.episode_sources.scenario import ScenarioSource
from tsc.sumo.simulator import Simulator
from tsc.visualization import figures

FIGURE_DPI = 150


class Evaluator(NamedTuple):
    """Evaluates the runs of a group.

    Attributes:
        source: Runs the episodes. Without one, nothing is evaluated.
        simulator: The simulator of `source`, or None if each episode has a different scenario.
        plugins: The plug-ins of the runs' config.
    """

    source: EpisodeSource | None
    simulator: Simulator | None
    plugins: Plugins

    def evaluate_run(
        self, run: Run, name: str, factory: ControllerFactory, has_learning_curve: bool
    ) -> dict:
        """Returns the entries of `result.json` that do not describe training.

        Args:
            run: Its config has the seeds and the baselines.
            name: The key of the controller under study among the result's `controllers`.
            factory: Creates that controller, with that name.
            has_learning_curve: Whether the baselines also run on the validation seeds.
        """
        config, source, simulator = run.config, self.source, self.simulator
        result: dict = {
            "scenario": config.scenario,
            "demand_scale": config.demand_scale,
            "protocol": resolve_protocol(config),
            "seeds": [],
            "fixed_departures": bool(simulator and simulator.scenario.has_fixed_departures),
            EVALUATION_SKIPPED: config.evaluation.episodes > 0 and source is None,
            "controllers": {},
            "validation_baselines": {},
            "demands": [],
        }
        validation_seeds = get_seeds(config.validation) if has_learning_curve else ()
        if source and (validation_seeds or config.evaluation.episodes):
            baselines = {
                baseline: self._build_baseline_factory(baseline, config)
                for baseline in config.evaluation.baselines
            }
            if simulator and baselines and validation_seeds:
                summaries = source.compare_controllers(baselines, validation_seeds)
                result["validation_baselines"] = _select_curve_metrics(summaries)
            if config.evaluation.episodes:
                result |= self._compare_controllers(run, source, {name: factory, **baselines})
        if simulator:
            log_sumo_warnings(simulator)
        return result

    def _compare_controllers(
        self, run: Run, source: EpisodeSource, factories: Mapping[str, ControllerFactory]
    ) -> dict:
        (config, workdir), simulator = run, self.simulator
        seeds = get_seeds(config.evaluation)
        log_message(f"evaluating {workdir} on {len(seeds)} episodes")
        summaries = source.compare_controllers(factories, seeds)
        entries = {"seeds": list(seeds), "controllers": summaries}
        if simulator is None:
            return entries | {"protocol": "mixed"}

        def compare_at_demand(scale: float) -> dict:
            if scale == config.demand_scale:
                return summaries
            log_message(f"evaluating {workdir} at demand scale {scale:g}")
            scaled = ScenarioSource(simulator.copy_with_demand_scale(scale), get_cache_directory())
            return scaled.compare_controllers(factories, seeds)

        demands = [
            {"demand_scale": scale, "controllers": _select_curve_metrics(compare_at_demand(scale))}
            for scale in config.evaluation.demand_scales
        ]
        return entries | {"demands": demands}

    def _build_baseline_factory(self, name: str, config: ConfigDict) -> ControllerFactory:
        if self.simulator is None:
            return get_controller_factory(name, self.plugins)
        controller = create_controller(name, self.simulator, config, self.plugins)
        return lambda network, timing: controller


def save_comparison_figure(result: dict, figure_directory: Path, is_trained: bool) -> None:
    """Plots the `controllers` of `result`, if there are any."""
    if summaries := result["controllers"]:
        figure = figures.plot_comparison(summaries, is_trained and result["fixed_departures"])
        figure.savefig(figure_directory / "comparison.png", dpi=FIGURE_DPI)


def _select_curve_metrics(summaries: Mapping[str, dict]) -> dict[str, dict]:
    keys = (*CURVE_METRICS, "intersections", "gridlocked_seeds")
    return {name: {key: summary[key] for key in keys} for name, summary in summaries.items()}
