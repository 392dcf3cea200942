"""The lower bound for collection: libsumo loading and stepping, with nothing read or written."""

import libsumo

from benchmarks.timing import measure_seconds, run_named_function

_QUIET = "--no-step-log --no-warnings --xml-validation never --xml-validation.routes never"


def time_episodes(sumocfg: str, seeds: list[int]) -> dict:
    """Returns the seconds to simulate one episode per seed."""

    def run_episodes() -> None:
        for seed in seeds:
            libsumo.load(["-c", sumocfg, *_QUIET.split(), "--seed", str(seed)])
            libsumo.simulationStep(libsumo.simulation.getEndTime())
        libsumo.close()

    return {"seconds": measure_seconds(run_episodes)}


if __name__ == "__main__":
    run_named_function(globals())
