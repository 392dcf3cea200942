"""sumo-rl on libsumo: collecting, and learning with Stable-Baselines3's DQN."""

import os
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from xml.etree import ElementTree

import sumo

from benchmarks.timing import measure_seconds, run_named_function

_RESCO_OPTIONS = "--default.departlane first --default.departspeed 0"
_EXPLORATION_STEPS, _MAX_STEPS = 10_000, 10**9
_ALL_TRIPS_OPTIONS = "--tripinfo-output.write-unfinished --tripinfo-output.write-undeparted"


def _create_environment(sumocfg: str, options: str = "", **settings: Any) -> Any:
    os.environ.update(SUMO_HOME=sumo.SUMO_HOME, LIBSUMO_AS_TRACI="1")
    from sumo_rl import SumoEnvironment

    config_values = {node.tag: node.get("value", "") for node in ElementTree.parse(sumocfg).iter()}
    net, routes = (
        str(Path(sumocfg).with_name(config_values[key])) for key in ("net-file", "route-files")
    )
    begin_s, end_s = int(config_values["begin"]), int(config_values["end"])
    time_range = {"begin_time": begin_s, "num_seconds": end_s - begin_s}
    checks_junctions = config_values.get("collision.check-junctions", "false")
    settings["additional_sumo_cmd"] = f"--collision.check-junctions {checks_junctions} {options}"
    settings |= {"add_system_info": False, "add_per_agent_info": False}  # optional, and slow
    return SumoEnvironment(net, routes, **time_range, sumo_warnings=False, **settings)


def time_collection(sumocfg: str, seeds: list[int]) -> dict:
    """Returns the seconds to run one episode per seed under the scenario's own programs."""
    environment = _create_environment(sumocfg, fixed_ts=True)

    def run_episodes() -> None:
        for seed in seeds:
            environment.reset(seed)
            while not environment.step({})[2]["__all__"]:
                pass

    return {"seconds": measure_seconds(run_episodes)}


def _create_logged_environment(sumocfg: str, output_directory: str, index: int) -> Any:
    """Follows RESCO's protocol and appends episodes' mean delays to `output_directory`/delays."""
    tripinfo_path = Path(output_directory, f"tripinfo-{index}.xml")
    environment = _create_environment(
        sumocfg,
        **{"single_agent": True, "delta_time": 10, "yellow_time": 3},
        options=f"{_RESCO_OPTIONS} --tripinfo-output {tripinfo_path} {_ALL_TRIPS_OPTIONS}",
    )

    def close_and_log() -> None:
        was_running = environment.sumo is not None
        close()
        if was_running:
            fields = (trip.attrib for trip in ElementTree.parse(tripinfo_path).iter("tripinfo"))
            with Path(output_directory, "delays").open("a") as log:
                print(
                    fmean(float(f["timeLoss"]) + float(f["departDelay"]) for f in fields), file=log
                )

    close, environment.close = environment.close, close_and_log  # each reset calls it
    return environment


def train_dqn(
    sumocfg: str, output_directory: str, environment_count: int, seeds: list[int]
) -> dict:
    """Trains until it is killed, with sumo-rl's suggested settings for one junction."""
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    torch.set_num_threads(1)  # the other cores run SUMO
    [seed] = seeds
    factories = [
        partial(_create_logged_environment, sumocfg, output_directory, seed + index)
        for index in range(environment_count)
    ]
    environment = (SubprocVecEnv if environment_count > 1 else DummyVecEnv)(factories)
    DQN(
        "MlpPolicy",
        environment,
        learning_rate=1e-3,
        learning_starts=0,
        train_freq=1,
        gradient_steps=environment_count,  # one per transition
        target_update_interval=500,
        exploration_initial_eps=0.05,
        exploration_final_eps=0.01,
        exploration_fraction=_EXPLORATION_STEPS / _MAX_STEPS,
        seed=seed,
    ).learn(_MAX_STEPS)
    return {}


if __name__ == "__main__":
    run_named_function(globals())
