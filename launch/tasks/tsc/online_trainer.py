"""The training loop's `Trainer` for a config that trains online."""

from collections.abc import Mapping, Sequence

from launch.task import RoundOutput, Run
from launch.tasks.tsc.trainer import SignalTrainer, TrainingSetup
from tsc.online.experiment import OnlineExperiment, advance_group
from tsc.online.state import OnlineState


class OnlineTrainer(SignalTrainer):
    """One step of the loop is `nfqi.checkpoint_rounds` rounds, each of which collects its data."""

    def __init__(self, run: Run, online: OnlineExperiment, setup: TrainingSetup) -> None:
        super().__init__(run, online.experiment, setup)
        self.online, self.round_count = online, run.config.nfqi.checkpoint_rounds
        steps = self.round_end_steps
        self.round_end_steps = [*steps[self.round_count - 1 : -1 : self.round_count], steps[-1]]

    def create_state(self) -> OnlineState:
        return self.online.create_state()

    def collect_data(self, state: OnlineState) -> dict[str, float]:
        return {}


def advance_online_runs(
    trainers: Sequence[OnlineTrainer], states: Mapping[int, OnlineState]
) -> dict[int, RoundOutput]:
    """Advances the runs whose indices are the keys of `states`."""
    # Rounding depends on the size of the vmapped axis, so a duplicate replaces each other run.
    first, first_state = trainers[min(states)], states[min(states)]
    runs = [
        trainer.online if index in states else first.online.copy_for_config(first.config)
        for index, trainer in enumerate(trainers)
    ]
    all_states = [states.get(index, first_state) for index in range(len(trainers))]
    outputs = advance_group(runs, all_states, first.round_count)
    return {index: outputs[index] for index in states}
