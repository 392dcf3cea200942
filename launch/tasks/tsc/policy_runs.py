"""Runs that train nothing: they evaluate `policy.controller`, in a loop of no rounds."""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from launch.cache import get_cache_directory
from launch.plugins import load_plugins
from launch.progress import log_message
from launch.task import Run, RunGroup
from launch.tasks.tsc.checks import check_config
from launch.tasks.tsc.controllers.creation import (
    create_studied_controller,
    describe_unread_constants,
)
from launch.tasks.tsc.controllers.factories import get_policy_factory
from launch.tasks.tsc.controllers.names import is_run_name
from launch.tasks.tsc.controllers.stored_runs import POLICY_FILE, StoredPolicy
from launch.tasks.tsc.evaluation import Evaluator, save_comparison_figure
from launch.tasks.tsc.formats import POLICY_KEY
from launch.tasks.tsc.inputs import digest_opened_inputs
from launch.tasks.tsc.scenario_warnings import open_simulator
from launch.tasks.tsc.tracing import load_example_network
from roadjax_common.plugins import Plugins
from tsc.config import SYNTHETIC_SCENARIOS
from tsc.controllers.interface import Controller, ControllerFactory
from tsc.controllers.rule_binding import configure_rules, get_rules
from tsc.episode_sources.scenario import ScenarioSource
from tsc.episode_sources.synthetic import ScenarioDistribution, SyntheticSource
from tsc.network.road_network import Network
from tsc.signals.timing import Timing
from tsc.sumo.runtime.workers import WorkerPool


@dataclass
class PolicyTrainer:
    """A `launch.task.Trainer` without rounds or state. `evaluate` returns its `result.json`."""

    evaluate: Callable[[], dict]
    json_files: dict[str, Any]
    round_end_steps: list[int]
    data_digest: str = ""
    step_unit: str = "step"
    progress_metrics: tuple[str, ...] = ()
    checkpoint_interval_s: float = 0.0

    def create_state(self) -> None:
        return None

    def collect_data(self, state: None) -> dict[str, float]:
        return {}

    def validate_state(self, state: None) -> dict[str, float]:
        return {}

    def build_result(self, state: None, history: list[dict], figure_directory: Path) -> dict:
        result = self.evaluate()
        save_comparison_figure(result, figure_directory, is_trained=False)
        return result


@contextlib.contextmanager
def open_policy_runs(runs: Sequence[Run]) -> Generator[RunGroup]:
    """Yields a trainer for each run. The runs differ only in settings that they do not read."""
    config = runs[0].config
    check_config(config)
    plugins = load_plugins(config)
    is_synthetic = config.scenario == SYNTHETIC_SCENARIOS
    open_scenario = _open_synthetic_scenarios if is_synthetic else _open_scenario
    with open_scenario(config, plugins) as (evaluator, factory, stored):

        @functools.cache
        def evaluate_once() -> dict:
            result = evaluator.evaluate_run(runs[0], POLICY_KEY, factory, has_learning_curve=False)
            rule_names = [rule.name for rule in stored.rules]
            return result | {POLICY_KEY: stored.controller, "rules": rule_names}

        trainer = PolicyTrainer(evaluate_once, {POLICY_FILE: msgspec.to_builtins(stored)}, [])
        input_digests = digest_opened_inputs(config, evaluator.simulator)
        yield RunGroup([trainer] * len(runs), lambda states: {}, input_digests)


@contextlib.contextmanager
def _open_scenario(
    config: ConfigDict, plugins: Plugins
) -> Generator[tuple[Evaluator, ControllerFactory, StoredPolicy]]:
    with open_simulator(config, plugins) as simulator:
        controller = create_studied_controller(config.policy.controller, simulator, config, plugins)
        controller = configure_rules(controller, config.policy, plugins)
        simulator.require_compatible_network(controller)
        evaluator = Evaluator(ScenarioSource(simulator, get_cache_directory()), simulator, plugins)
        stored = _build_stored_policy(config, controller, simulator.network)
        yield evaluator, lambda network, timing: replace(controller, name=POLICY_KEY), stored


@contextlib.contextmanager
def _open_synthetic_scenarios(
    config: ConfigDict, plugins: Plugins
) -> Generator[tuple[Evaluator, ControllerFactory, StoredPolicy]]:
    policy = config.policy
    factory = get_policy_factory(policy.controller, plugins, config.cost)

    def create_with_rules(network: Network, timing: Timing) -> Controller:
        return configure_rules(factory(network, timing), policy, plugins)

    example = create_with_rules(*load_example_network(config))
    with contextlib.closing(WorkerPool(config.sumo.workers)) as workers:
        source = SyntheticSource(ScenarioDistribution(**config.towns), workers)
        stored = _build_stored_policy(config, example, network=None)
        yield Evaluator(source, None, plugins), create_with_rules, stored


def _build_stored_policy(
    config: ConfigDict, controller: Controller, network: Network | None
) -> StoredPolicy:
    """Also warns of unread constants, since only this process can know a plug-in's rules."""
    for problem in describe_unread_constants(config.policy, get_rules(controller)):
        log_message(f"warning: {problem}")
    name = config.policy.controller
    return StoredPolicy(
        controller=name,
        rules=tuple(rule.spec for rule in get_rules(controller)),
        network=network,
        timing=controller.timing,
        programs=controller.programs if name == "tuned" else (),
        training_seeds=controller.training_seeds if name == "tuned" else (),
        run_directory=str(Path(name).expanduser().resolve()) if is_run_name(name) else "",
    )
