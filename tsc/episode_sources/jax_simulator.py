"""Records and measures the episodes of a scenario in the JAX simulator instead of SUMO."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from more_itertools import chunked, padded

import tsc.episode_sources
import tsc.jaxsim
from tsc.cache_keys import compute_code_digest
from tsc.controllers.exploration import prepare_exploration
from tsc.controllers.interface import Controller, Phases, Policy
from tsc.data.episode_metrics import EpisodeMetrics
from tsc.data.episodes import Episode
from tsc.data.provenance import JaxSimulation
from tsc.episode_sources.host_policy import HostPolicy, is_traceable
from tsc.errors import InputError
from tsc.jaxsim import ScenarioArrays, Variation, recording
from tsc.learning.algorithm import unstack_trees
from tsc.sensors.snapshot import SensorInput
from tsc.simulator import Observation
from tsc.sumo.simulator import Simulator

_CPU_BATCH_SIZE, _ACCELERATOR_BATCH_SIZE = 16, 256  # episodes
# Exploration causes long queues, and growing the vehicle slots later costs another compilation.
_TRAINING_SLOT_FACTOR = 2


class JaxSimulator(Simulator):
    """A `Simulator` whose episodes run in `tsc.jaxsim`. Recorded ones vary as `config.jax` says.

    Args:
        simulator: Supplies the scenario and the config. It must stay open.
        cache_directory: If set, the scenario's expanded routes are cached there.
    """

    def __init__(self, simulator: Simulator, cache_directory: Path | None = None) -> None:
        vars(self).update(vars(simulator))
        self._cache_directory = cache_directory
        self.loaded_scenario = tsc.jaxsim.load_scenario(simulator, cache_directory)
        settings = self._config.jax
        demand_range = 1 - settings.demand_spread, 1 + settings.demand_spread
        self.variation = Variation(
            settings.departure_jitter_s, *demand_range, settings.driver_spread
        )
        self.jax_simulation = JaxSimulation(
            compute_code_digest(tsc.jaxsim, tsc.episode_sources), self.variation._asdict()
        )

    def copy_with_demand_scale(self, demand_scale: float) -> JaxSimulator:
        return JaxSimulator(super().copy_with_demand_scale(demand_scale), self._cache_directory)

    def build_training_arrays(self, controller: Controller | None = None) -> ScenarioArrays:
        """Returns the scenario with every sensor, and with the variation of `config.jax`."""
        arrays = tsc.jaxsim.build_scenario_arrays(self.loaded_scenario, controller, self.variation)
        arrays = replace(arrays, settings=arrays.settings._replace(sensor_inputs=SensorInput.ALL))
        return tsc.jaxsim.resize_slots(arrays, _TRAINING_SLOT_FACTOR * arrays.settings.slot_count)

    def record_episodes(
        self, controller: Controller, seeds: Sequence[int], exploration: float = 0.0
    ) -> Iterable[Episode]:
        self._validate_episodes(controller, seeds)
        controller = prepare_exploration(controller, self.network, exploration)
        arrays = self.build_training_arrays(controller)
        if not (decision_count := tsc.jaxsim.count_decisions(arrays)):
            raise InputError("the episode is shorter than one decision; raise duration_s")
        policy = _convert_policy(controller)

        def select_phases(observation: Observation, key: PRNGKeyArray) -> Phases:
            assert policy
            phase_counts = self.network.phase_counts
            return recording.explore_phases(key, policy(observation), phase_counts, exploration)

        record = partial(
            recording.record_episodes,
            policy=None if policy is None else select_phases,
            mask_rules=self.mask_rules if self.records_zones else None,
            decision_count=decision_count,
        )
        rows = _run_batches(record, arrays, seeds, policy)
        episodes = (episode._replace(seed=int(episode.seed)) for episode in rows)
        return self.track_progress(episodes, len(seeds), "collecting in JAX")

    def measure_episodes(
        self, controller: Controller, seeds: Sequence[int], output_directory: Path | None = None
    ) -> list[EpisodeMetrics]:
        if output_directory:
            raise InputError("the JAX simulator writes no SUMO output files; use simulator sumo")
        self._validate_episodes(controller, seeds)
        arrays = tsc.jaxsim.build_scenario_arrays(self.loaded_scenario, controller)
        policy = _convert_policy(controller)

        def measure_episode(seed: jax.Array, arrays: ScenarioArrays) -> tuple:
            state, paper_wait_s = tsc.jaxsim.run_episode(jax.random.key(seed), arrays, policy)
            trips = tsc.jaxsim.compute_trip_statistics(state, arrays)
            return (seed, paper_wait_s, trips), state.required_slot_count

        def measure_batch(seeds: jax.Array, arrays: ScenarioArrays) -> tuple:
            return jax.vmap(measure_episode, (0, None))(recording.shard_batch(seeds), arrays)

        rows = _run_batches(measure_batch, arrays, seeds, policy)
        return [
            EpisodeMetrics(int(seed), paper_wait_s, jax.tree.map(np.generic.item, trips))
            for seed, paper_wait_s, trips in self.track_progress(
                rows, len(seeds), f"evaluating {controller.name} in JAX"
            )
        ]


def _convert_policy(controller: Controller) -> Policy | None:
    if controller.policy is None or is_traceable(controller.policy):
        return controller.policy
    return HostPolicy(controller)


def _run_batches(
    run_batch: Callable, arrays: ScenarioArrays, seeds: Sequence[int], policy: Policy | None
) -> Iterator:
    """Yields each seed's row of `run_batch(seeds, arrays)[0]`, compiling for one batch size."""
    max_size = _CPU_BATCH_SIZE if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE
    batch_count = -(-len(seeds) // (max_size * jax.local_device_count()))
    batch_size, run_jitted = -(-len(seeds) // batch_count), jax.jit(run_batch)
    for batch in chunked(seeds, batch_size):
        run = partial(run_jitted, np.array(list(padded(batch, batch[-1], batch_size)), np.int32))
        rows, arrays = tsc.jaxsim.run_with_enough_slots(run, arrays)
        rows = jax.device_get(rows)
        if isinstance(policy, HostPolicy):
            policy.raise_policy_error()
        yield from unstack_trees(rows, len(batch))
