"""Episodes of one scenario, where the seed determines only the traffic."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tsc.collection import collect
from tsc.controllers.interface import ControllerFactory
from tsc.data.dataset import Dataset, open_dataset
from tsc.evaluation.comparison import compare
from tsc.sumo.simulator import Simulator


@dataclass
class ScenarioSource:
    """An `EpisodeSource` that stores one dataset per round, in `directory/<round_number>`.

    Attributes:
        simulator: Runs the scenario.
        cache_directory: If set, the metrics of rule-based controllers are cached there.
    """

    simulator: Simulator
    cache_directory: Path | None = None
    is_asynchronous = False

    def start_collection(
        self,
        create_controller: ControllerFactory,
        seeds: Sequence[int],
        exploration: float,
        directory: Path,
        round_number: int,
    ) -> Iterable[None]:
        if not (path := directory / str(round_number)).exists():
            controller = create_controller(self.simulator.network, self.simulator.timing)
            collect(self.simulator, controller, seeds, path, exploration)
        return ()

    def open_datasets(
        self, seeds: Sequence[int], directory: Path, round_number: int
    ) -> list[Dataset]:
        return [open_dataset(directory / str(round_number))]

    def compare_controllers(
        self, factories: Mapping[str, ControllerFactory], seeds: Sequence[int]
    ) -> dict[str, dict]:
        network, timing = self.simulator.network, self.simulator.timing
        controllers = [create(network, timing) for create in factories.values()]
        return compare(self.simulator, controllers, seeds, cache=self.cache_directory)
