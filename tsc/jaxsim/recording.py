"""Records batches of episodes for training, as traceable functions."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxtyping import Int, PRNGKeyArray

from tsc.arrays import Array
from tsc.controllers.exploration import randomize_phases
from tsc.controllers.interface import Phases
from tsc.controllers.rules.interface import BoundRule
from tsc.controllers.scoring import restrict_action_mask
from tsc.data.episodes import Episode
from tsc.jaxsim.environment import State, observe, reset, step
from tsc.jaxsim.records import ScenarioArrays
from tsc.simulator import Observation

# A traceable policy, with a different key at each decision.
type StochasticPolicy = Callable[[Observation, PRNGKeyArray], Phases]


def record_episodes(
    seeds: Int[Array, " episodes"],
    arrays: ScenarioArrays,
    policy: StochasticPolicy | None,
    mask_rules: Sequence[BoundRule] | None,
    decision_count: int,
) -> tuple[Episode, Int[Array, " episodes"]]:
    """Returns the stacked episodes, and each one's `State.required_slot_count`.

    Args:
        seeds: Each determines the traffic of an episode, and the keys of `policy`.
        arrays: The scenario.
        policy: The behavior policy, or None to run `arrays.programs`.
        mask_rules: Restrict the recorded action mask. None records no zone features.
        decision_count: The length of each episode, from `count_decisions`.
    """
    record = partial(_record_episode, arrays, policy, mask_rules, decision_count)
    return jax.vmap(record)(shard_batch(seeds))


def shard_batch(values: Array) -> Array:
    """Returns `values` with its first axis divided among as many devices as divide it evenly."""
    devices = jax.local_devices()
    device_count = max(count for count in range(1, len(devices) + 1) if len(values) % count == 0)
    if device_count == 1:
        return values
    mesh = jax.make_mesh(
        (device_count,), ("episodes",), (AxisType.Auto,), devices=devices[:device_count]
    )
    return jax.lax.with_sharding_constraint(values, NamedSharding(mesh, PartitionSpec("episodes")))


def explore_phases(
    key: PRNGKeyArray, phases: Phases, phase_counts: Int[Array, " signals"], probability: float
) -> Phases:
    """Returns `phases`, with each replaced by a uniformly random phase with `probability`."""
    uniform = jax.random.uniform(key, (2, len(phases)))
    return randomize_phases(uniform, phases, phase_counts, probability)


def _record_episode(
    arrays: ScenarioArrays,
    policy: StochasticPolicy | None,
    mask_rules: Sequence[BoundRule] | None,
    decision_count: int,
    seed: Int[Array, ""],
) -> tuple[Episode, Int[Array, ""]]:
    episode_key = jax.random.key(seed)
    reset_key, step_key = jax.random.split(episode_key)  # as in `run_episode`

    def run_decision(state: State, _: None) -> tuple[State, Episode]:
        """Returns this decision's observation, with the costs of the interval that follows it."""
        observation = observe(state, arrays)
        phases = policy(observation, jax.random.fold_in(reset_key, state.step)) if policy else None
        state, _next_observation, costs = step(step_key, state, phases, arrays)
        row = Episode(seed, observation.sensors.readings(), state.phases, costs.waiting_time_s)
        if mask_rules is None:
            return state, row
        action_mask = restrict_action_mask(observation, mask_rules)
        return state, row._replace(
            sensed=observation.get_features()._replace(allowed=action_mask),
            delays_s=costs.delays_s,
            passed=observation.sensors.flows(observation.phases).passed,
        )

    # One more decision supplies the last observation, so that the sensors are compiled only once.
    state, rows = jax.lax.scan(run_decision, reset(reset_key, arrays)[0], length=decision_count + 1)
    drop_last, drop_first = itemgetter(slice(-1)), itemgetter(slice(1, None))
    episode = rows._replace(
        seed=seed,
        phases=drop_last(rows.phases),
        costs=drop_last(rows.costs),
        delays_s=jax.tree.map(drop_last, rows.delays_s),
        passed=jax.tree.map(drop_first, rows.passed),
    )
    return episode, state.required_slot_count
