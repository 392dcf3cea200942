"""Collection in the JAX simulator, the ring buffer and the updates, as one traceable loop."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from tsc.controllers.interface import Phases
from tsc.controllers.learned import compute_phase_costs
from tsc.controllers.rules.interface import BoundRule
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.replay import ReplayBuffer, write_episodes
from tsc.jaxsim.recording import explore_phases, record_episodes
from tsc.jaxsim.records import ScenarioArrays
from tsc.learning.algorithm import AlgorithmFactory, Metrics, Settings, run_updates
from tsc.models.architecture import Params
from tsc.models.q_function import QFunction
from tsc.online.schedule import Schedule
from tsc.online.state import OnlineState
from tsc.simulator import Observation

_BEHAVIOR_STREAM = 2**32 - 1  # differs from every update index, which the same key is folded with


class Program(NamedTuple):
    """The static part of the loop, which the runs of a group have in common.

    Attributes:
        create_algorithm: The function that `config.algorithm` names.
        schedule: The rounds.
        behavior_rules: The decision rules of the behavior policy.
        mask_rules: As in `record_episodes`.
        decision_count: The length of an episode.
    """

    create_algorithm: AlgorithmFactory
    schedule: Schedule
    behavior_rules: tuple[BoundRule, ...]
    mask_rules: tuple[BoundRule, ...] | None
    decision_count: int


class RunInputs(NamedTuple):
    """The arguments of the loop that differ between the runs of a group."""

    settings: Settings
    key: PRNGKeyArray
    state: OnlineState
    buffer: ReplayBuffer


class RunOutputs(NamedTuple):
    """The results of the loop. They are invalid if the scenario has too few vehicle slots."""

    state: OnlineState
    buffer: ReplayBuffer
    metrics: Metrics  # of the last round's updates
    zone_delay_s: Array  # the mean total of the latest episodes, or NaN if none were collected
    required_slot_count: Int[Array, ""]


def run_rounds(
    program: Program,
    q_function: QFunction,
    arrays: ScenarioArrays,
    first_round: Int[ArrayLike, ""],
    stop_round: Int[ArrayLike, ""],
    applies_updates: Bool[ArrayLike, ""],
    inputs: RunInputs,
) -> RunOutputs:
    """Runs the rounds from `first_round` up to `stop_round`, with no transfer to the host.

    Args:
        program: The static arguments.
        q_function: The Q-function to train.
        arrays: The scenario.
        first_round: The number of rounds that `inputs.state` has completed.
        stop_round: The number of completed rounds on return.
        applies_updates: False only collects. A resumed run refills its buffer in this way, since
            another compiled program might round differently.
        inputs: One run's settings, key, state and buffer.
    """
    schedule, settings = program.schedule, inputs.settings
    batch_key, behavior_key = (
        inputs.key,
        jax.random.fold_in(inputs.key, jnp.uint32(_BEHAVIOR_STREAM)),
    )

    def collect_episodes(round_index: Array, outputs: RunOutputs) -> RunOutputs:
        policy = partial(
            _select_phases, program, q_function, settings, outputs.state.params, behavior_key
        )
        first_seed = schedule.seeds.start + schedule.count_earlier_episodes(round_index)
        seeds = first_seed + jnp.arange(schedule.round_episodes)
        episodes, slot_counts = record_episodes(
            seeds, arrays, policy, program.mask_rules, program.decision_count
        )
        delays_s = jnp.nan if episodes.delays_s is None else episodes.delays_s.sum() / len(seeds)
        return outputs._replace(
            state=outputs.state.record_behavior_params(round_index),
            buffer=write_episodes(outputs.buffer, jax.vmap(q_function.build_trajectory)(episodes)),
            zone_delay_s=jnp.float32(delays_s),
            required_slot_count=jnp.maximum(outputs.required_slot_count, slot_counts.max()),
        )

    @jax.jit  # so that it is traced once, for both its shapes and the loop
    def update_learner(state: OnlineState, buffer: ReplayBuffer) -> tuple[OnlineState, Metrics]:
        learner, metrics = run_updates(
            *(program.create_algorithm, q_function, settings),
            *(state.learner, buffer, batch_key, schedule.round_updates),
        )
        return state.replace_learner(learner), metrics

    def run_round(round_index: Array, outputs: RunOutputs) -> RunOutputs:
        rounds = schedule.collecting_rounds
        is_collecting = (rounds.start <= round_index) & (round_index < rounds.stop)
        outputs = jax.lax.cond(
            is_collecting, collect_episodes, lambda _, same: same, round_index, outputs
        )
        state, metrics = jax.lax.cond(
            applies_updates,
            update_learner,
            lambda state, _: (state, outputs.metrics),
            outputs.state,
            outputs.buffer,
        )
        return outputs._replace(state=state, metrics=metrics)

    metrics = jax.tree.map(
        jnp.zeros_like, update_learner.eval_shape(inputs.state, inputs.buffer)[1]
    )
    outputs = RunOutputs(inputs.state, inputs.buffer, metrics, jnp.float32(jnp.nan), jnp.int32(0))
    return jax.lax.fori_loop(first_round, stop_round, run_round, outputs)


def _select_phases(
    program: Program,
    q_function: QFunction,
    settings: Settings,
    params: Params,
    behavior_key: PRNGKeyArray,
    observation: Observation,
    decision_key: PRNGKeyArray,
) -> Phases:
    """The behavior policy: the algorithm's `select_action`, or else epsilon-greedy."""
    policy = ScoringPolicy(
        lambda masked: compute_phase_costs(q_function, params, q_function.read_state(masked)),
        program.behavior_rules,
    )
    key = jax.random.fold_in(behavior_key, jax.random.bits(decision_key))
    if select_action := program.create_algorithm(q_function, settings).select_action:
        return select_action(key, policy.compute_phase_costs(observation).costs)
    phase_counts = observation.network.phase_counts
    return explore_phases(key, policy(observation), phase_counts, program.schedule.exploration)
