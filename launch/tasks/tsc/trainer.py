"""The training loop's `Trainer` for signal control."""

from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

import tsc.experiment
from launch.task import Run
from launch.tasks.tsc.controllers.stored_runs import AGENT_FILE
from launch.tasks.tsc.evaluation import FIGURE_DPI, Evaluator, save_comparison_figure
from launch.tasks.tsc.formats import CURVE_METRICS, LEARNED_KEY
from launch.tasks.tsc.scenario_warnings import log_sumo_warnings
from tsc.config import get_seeds
from tsc.controllers.interface import ControllerFactory
from tsc.data.episodes import summarize_zone_delay
from tsc.data.provenance import Provenance
from tsc.learning.algorithm import AlgorithmState
from tsc.models.weights import save_weights
from tsc.visualization import figures

WEIGHTS_FILE = "weights.npz"


class TrainingSetup(NamedTuple):
    """What the trainers of a group of runs have in common.

    Attributes:
        evaluator: Its source also collects. Without a source, a run only trains.
        episode_directory: The subdirectory of a run for the episodes that the source collects.
        data_digest: Digest of the arrays that must not change before a run resumes.
        provenance: That of the initial dataset, if there is one.
        create_initial_controller: As for `tsc.grow`.
    """

    evaluator: Evaluator
    episode_directory: str
    data_digest: str
    provenance: Provenance | None
    create_initial_controller: ControllerFactory | None = None


class SignalTrainer:
    """Connects one run's `tsc.Experiment` to its directory and its evaluation settings."""

    step_unit = "step"
    checkpoint_interval_s = 0.0
    progress_metrics: tuple[str, ...] = (
        *("loss", "episodes", "zone_delay_h", "jax/zone_delay_h"),
        *("validation/paper_wait_s", "validation/delay_s"),
    )

    def __init__(
        self, run: Run, experiment: tsc.experiment.Experiment, setup: TrainingSetup
    ) -> None:
        self.config, self._workdir = run
        self._setup = setup
        self.experiment = experiment
        update_count, round_updates = self.config.nfqi.updates, self.config.nfqi.round_updates
        self.round_end_steps = [*range(round_updates, update_count, round_updates), update_count]
        self.data_digest = setup.data_digest
        self.json_files = {AGENT_FILE: experiment.agent.encode_fields()}
        if simulator := setup.evaluator.simulator:
            log_sumo_warnings(simulator)  # from the initial collection

    def create_state(self) -> AlgorithmState:
        return tsc.experiment.init(self.experiment)

    def collect_data(self, state: AlgorithmState) -> dict[str, float]:
        """Adds the episodes that are due before the next round, and returns their metrics."""
        setup, round_count = self._setup, len(self.experiment.round_seeds)
        source, simulator = setup.evaluator.source, setup.evaluator.simulator
        # On synthetic scenarios, `episodes` is logged even if no round adds any.
        if source is None or (simulator and not round_count):
            return {}
        directory = self._workdir / setup.episode_directory
        self.experiment = tsc.experiment.grow(
            self.experiment, state, source, directory, setup.create_initial_controller
        )
        metrics: dict[str, float] = {"episodes": int(self.experiment.replay_buffer.episode_count)}
        has_new_episodes = int(state.updates) <= round_count * self.round_end_steps[0]
        if has_new_episodes and simulator:  # total delays are comparable on one network only
            metrics |= summarize_zone_delay(chain(*self.experiment.latest_datasets))
        return metrics

    def validate_state(self, state: AlgorithmState) -> dict[str, float]:
        """Returns the metrics of one point on the learning curve."""
        source, seeds = self._setup.evaluator.source, get_seeds(self.config.validation)
        if not (source and seeds):
            return {}
        summary = tsc.experiment.evaluate(self.experiment, state, source, seeds)
        estimates = {name: summary[name] for name in CURVE_METRICS}
        for signal, estimate in summary["intersections"].items():
            estimates[f"intersections/{signal}/paper_wait_s"] = estimate
        return {
            f"validation/{name}{suffix}": estimate[field]
            for name, estimate in estimates.items()
            for field, suffix in (("mean", ""), ("ci95", "_ci95"))
            if estimate[field] is not None
        }

    def build_result(
        self, state: AlgorithmState, history: list[dict], figure_directory: Path
    ) -> dict:
        """Saves the weights and the figures, and returns the contents of `result.json`."""
        agent = self.experiment.agent
        if agent.model.kind.is_shared:
            save_weights(self._workdir / WEIGHTS_FILE, agent.architecture, state.params)
        factory = tsc.experiment.build_controller_factory(self.experiment, state)
        run = Run(self.config, self._workdir)
        result = self._setup.evaluator.evaluate_run(
            run, LEARNED_KEY, factory, has_learning_curve=True
        )
        result |= {
            "updates": int(state.updates),
            "episodes": len(agent.seen_seeds),
            "training_simulator": self.config.simulator,
            "rules": [rule.name for rule in agent.get_rule_specs()],
            "replay": msgspec.to_builtins(self._setup.provenance),
        }
        save_comparison_figure(result, figure_directory, is_trained=True)
        curve = figures.plot_learning_curve(history, result["validation_baselines"])
        curve.savefig(figure_directory / "learning_curve.png", dpi=FIGURE_DPI)
        return result
