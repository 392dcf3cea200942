"""A scenario as a PettingZoo parallel environment, with an agent for each signal."""

import os
import pickle
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pettingzoo
from gymnasium import spaces
from loky.backend import reduction
from ml_collections import ConfigDict

from tsc.adapters import agents
from tsc.adapters.agents import AgentPolicy, ObservationFunction, RewardFunction, TimeStep
from tsc.config import MAX_SEED
from tsc.controllers.interface import Controller
from tsc.errors import InputError
from tsc.sumo.remote import RemoteSimulation, Reply

if TYPE_CHECKING:
    from tsc.visualization.frames import FrameRenderer

_MAX_FLOAT32 = np.finfo(np.float32).max
# The attributes that a copy does not inherit, with their values in it.
_PROCESS_STATE = dict.fromkeys(["_simulation", "_seed_generator", "_time_step", "_renderer"])


class ParallelEnv(pettingzoo.ParallelEnv):
    """Uses the sensors and the timing rules of the built-in controllers; see docs/pettingzoo.md.

    Each environment has a separate SUMO process, so several can run at once. A copy, made by
    `pickle`, `copy` or a fork, has the same settings and spaces, no running episode and no seed.

    Args:
        config: The settings, as from `tsc.default_config`.
        compute_observations: Maps a `tsc.Observation` to one array per signal, of a fixed shape.
        compute_rewards: Maps a `tsc.Observation` and the `StepCosts` to one reward per signal.
            Both functions run in the SUMO process, as a new copy in each episode.
        render_mode: "rgb_array" to enable `render`.
        seed_log_path: A file to which this environment and its copies append a line with the
            seed of each episode.

    Attributes:
        network: The controllable signals and their lanes.
        timing: The timing rules of the config's protocol.
        neighbors: By agent, the adjacent agents, nearest first.
        episode_seeds: The seed of each episode that this instance has started.
    """

    metadata: ClassVar[dict] = {  # type: ignore[misc]
        "name": "roadjax_signals_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 4,
    }

    def __init__(
        self,
        config: ConfigDict,
        *,
        compute_observations: ObservationFunction = agents.compute_default_observations,
        compute_rewards: RewardFunction = agents.compute_default_rewards,
        render_mode: str | None = None,
        seed_log_path: str | Path | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode is {render_mode!r}; use 'rgb_array' or None")
        self.render_mode = render_mode
        self._seed_log_path = Path(seed_log_path).absolute() if seed_log_path else None
        self._append_to_seed_log("")
        self._config = config = config.copy_and_resolve_references()
        # As bytes, lambdas and closures also survive the standard `pickle`.
        self._serialized_observation_function = bytes(reduction.dumps(compute_observations))
        functions = compute_observations, compute_rewards
        self._serialized_reader = bytes(
            reduction.dumps(partial(agents.read_time_step, *functions, render_mode is not None))
        )
        self._pid = os.getpid()
        self.agents: list[str] = []
        self.episode_seeds: list[int] = []
        self._seed_generator: np.random.Generator | None = None
        self._time_step: TimeStep | None = None
        self._renderer: FrameRenderer | None = None

        simulation = RemoteSimulation(config)
        self._simulation: RemoteSimulation | None = simulation
        try:
            self._geometry = simulation.read_geometry() if render_mode else None
            # The spaces have the shapes of the observations at the start of an episode.
            time_step, _ = simulation.start_episode(config.replay.seed, self._serialized_reader)
            simulation.stop_episode()
        except BaseException:
            self.close()
            raise
        sumocfg = simulation.scenario.launch_config.sumocfg
        if not sumocfg.is_relative_to(simulation.worker.scratch_directory):
            config.scenario = str(sumocfg)  # a copy may have another working directory
        self.network, self.timing = simulation.scenario.network, simulation.timing
        self.possible_agents = names = [signal.name for signal in self.network.signals]
        self.neighbors = {
            agent: [names[index] for index in indices]
            for agent, indices in zip(names, self.network.neighbors, strict=True)
        }
        self._shapes = time_step.shapes
        create_box = partial(spaces.Box, -_MAX_FLOAT32, _MAX_FLOAT32, dtype=np.float32)
        self.state_space = create_box(time_step.state.shape)
        self.observation_spaces = dict(
            zip(self.possible_agents, map(create_box, self._shapes), strict=True)
        )
        self.action_spaces = {
            signal.name: spaces.Discrete(len(signal.phases)) for signal in self.network.signals
        }

    def __getstate__(self) -> dict:
        return self.__dict__ | _PROCESS_STATE | {"agents": [], "episode_seeds": []}

    def observation_space(self, agent: str) -> spaces.Space:
        """Returns the observation space of the signal named `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Returns the discrete space of the phase indices of the signal named `agent`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Starts an episode with SUMO's seed `seed`, or with a random one from `replay.seed` up.

        As in Gymnasium, a `seed` also determines the random seeds of the following episodes.
        """
        self._discard_forked_state()
        self.agents, self._time_step = [], None
        if seed is not None:
            seed = int(seed) % (MAX_SEED + 1)
        if seed is not None or self._seed_generator is None:
            self._seed_generator = np.random.default_rng(seed)
        if seed is None:
            seed = int(self._seed_generator.integers(self._config.replay.seed, MAX_SEED + 1))
        self._simulation = self._simulation or RemoteSimulation(self._config)
        self._append_to_seed_log(f"{seed}\n")
        self.episode_seeds.append(seed)
        reply = self._simulation.start_episode(seed, self._serialized_reader)
        return self._apply_reply(reply)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Runs one decision. An action outside `action_mask` is ignored or replaced."""
        self._discard_forked_state()
        if not (self._simulation and self.agents):
            raise InputError("no episode is running; call reset")
        phases = agents.list_phases(self.network, actions, self.network.phase_counts)
        self.agents = []  # remains empty if the worker fails
        time_step, trips = reply = self._simulation.step(phases)
        observations, infos = self._apply_reply(reply)
        return (
            observations,
            dict(zip(self.possible_agents, time_step.rewards, strict=True)),
            dict.fromkeys(self.possible_agents, False),
            dict.fromkeys(self.possible_agents, trips is not None),
            infos,
        )

    def state(self) -> np.ndarray:
        """Returns the latest observations of all agents, flattened and concatenated."""
        return self._get_time_step().state.copy()

    def render(self) -> np.ndarray:
        """Returns an RGB image of the network at the latest decision."""
        if self._geometry is None:
            raise InputError("render_mode is None; create the environment with 'rgb_array'")
        snapshot = self._get_time_step().snapshot
        assert snapshot
        if self._renderer is None:
            from tsc.visualization.frames import FrameRenderer  # Matplotlib is slow to import

            self._renderer = FrameRenderer(self._geometry, [Path(self._config.scenario).name])
        return self._renderer.render_frame([snapshot])[..., :3].copy()

    def create_controller(
        self, name: str, select_actions: AgentPolicy, *, is_padded: bool = False
    ) -> Controller:
        """Returns `tsc.create_agent_controller` with the settings of this environment.

        The training seeds are `episode_seeds` and those in the file `seed_log_path`.
        """
        logged_seeds = self._seed_log_path.read_text().split() if self._seed_log_path else []
        return agents.create_agent_controller(
            name,
            self.timing,
            select_actions,
            pickle.loads(self._serialized_observation_function),
            is_padded=is_padded,
            training_seeds=[*self.episode_seeds, *map(int, logged_seeds)],
            required_network=self.network,
        )

    def close(self) -> None:
        """Ends the episode and terminates the SUMO process. `reset` starts another."""
        if self._simulation:
            self._simulation.worker.close()
        self._simulation, self.agents = None, []

    def _discard_forked_state(self) -> None:
        if self._pid != os.getpid():
            self.__dict__ = self.__getstate__() | {"_pid": os.getpid()}

    def _append_to_seed_log(self, text: str) -> None:
        if self._seed_log_path:
            try:
                with self._seed_log_path.open("a") as file:
                    file.write(text)
            except OSError as error:
                raise InputError(
                    f"cannot write seed_log_path {self._seed_log_path}: {error.strerror}"
                ) from None

    def _get_time_step(self) -> TimeStep:
        if self._time_step is None:
            raise InputError("no episode has started; call reset")
        return self._time_step

    def _apply_reply(self, reply: Reply) -> tuple[dict, dict]:
        """Stores the time step, and returns its observations and infos."""
        time_step, trips = reply
        for agent, shape, expected_shape in zip(
            self.possible_agents, time_step.shapes, self._shapes, strict=True
        ):
            if shape != expected_shape:
                raise InputError(
                    f"compute_observations changed the shape of {agent!r} from {expected_shape} "
                    f"to {shape}; each shape must be constant"
                )
        self._time_step = time_step
        self.agents = [] if trips else list(self.possible_agents)
        infos = agents.build_infos(self.network, time_step.action_mask)
        if trips:
            infos = {agent: info | {"trips": trips._asdict()} for agent, info in infos.items()}
        return agents.split_observations(self.network, time_step.state, self._shapes), infos
