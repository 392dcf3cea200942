"""Collection and NFQI updates."""

from functools import partial

import launch
import tsc
from benchmarks.timing import measure_seconds, measure_warm_seconds, run_named_function


def time_collection(scenario: str, seeds: list[int], output_directory: str) -> dict:
    """Returns the seconds to collect one fixed-time episode per seed."""
    config = tsc.default_config()
    config.scenario = scenario
    with tsc.Simulator(config) as simulator:
        controller = tsc.fixed(simulator.network, simulator.timing)
        return {
            "seconds": measure_seconds(
                partial(tsc.collect, simulator, controller, seeds, output_directory)
            )
        }


def time_updates(dataset_path: str, batch_size: int, count: int) -> dict:
    """Returns the seconds that `count` NFQI updates take, without compilation."""
    launch.speed_up()
    config = tsc.default_config()
    config.replay.path = dataset_path
    config.nfqi.update(batch_size=batch_size, round_updates=count // 10)
    experiment = tsc.Experiment.create(config, tsc.open_dataset(dataset_path))

    def run_updates(round_count: int) -> None:
        state = tsc.init(experiment)
        for _ in range(round_count):
            state, _ = tsc.advance(experiment, state)

    return {"seconds": measure_warm_seconds(run_updates, 1, 10)}


if __name__ == "__main__":
    run_named_function(globals())
