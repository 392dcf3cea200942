"""A trainer without a model, for tests of the training loop."""

import contextlib

import numpy as np

import tsc
from launch.runs import loop
from launch.runs.run_files import EVALUATION_SKIPPED
from launch.task import Run, RunGroup

_WEIGHT_COUNT = 50_000


class StubTrainer:
    """Each round adds seeded random numbers to the weights, and logs a loss of 1 / step."""

    data_digest, step_unit, progress_metrics = "none", "step", ()

    def __init__(self, on_round, step_count, checkpoint_interval_s):
        self.round_end_steps = list(range(1, step_count + 1))
        self.checkpoint_interval_s = checkpoint_interval_s
        self.json_files = {}
        self._on_round = on_round

    def create_state(self):
        return {"step": np.int32(0), "weights": np.zeros(_WEIGHT_COUNT, np.float32)}

    def collect_data(self, state):
        return {}

    def validate_state(self, state):
        return {}

    def train_round(self, states):
        step = int(states[0]["step"]) + 1
        update = np.random.default_rng(step).random(_WEIGHT_COUNT, np.float32)
        weights = states[0]["weights"] + update
        self._on_round(step, weights)
        return {0: ({"step": np.int32(step), "weights": weights}, {"loss": 1 / step})}

    def build_result(self, state, history, figure_directory):
        return {
            "weight_sum": float(state["weights"].sum()),
            "losses": [row["loss"] for row in history],
            EVALUATION_SKIPPED: False,
        }


def train_stub(
    workdir, on_round=lambda step, weights: None, step_count=3, checkpoint_interval_s=0, trackers=()
):
    """Trains or resumes a stub run. `on_round` is called before the round's row is logged."""
    trainer = StubTrainer(on_round, step_count, checkpoint_interval_s)
    group = RunGroup([trainer], trainer.train_round)
    run = Run(tsc.default_config(), workdir)
    run.config.trackers = trackers
    return loop.train_run(run, lambda _: contextlib.nullcontext(group))


def interrupt_at_step(interrupted_step):
    """Returns an `on_round` callback that raises KeyboardInterrupt at `interrupted_step`."""

    def on_round(step, weights):
        if step == interrupted_step:
            raise KeyboardInterrupt

    return on_round
