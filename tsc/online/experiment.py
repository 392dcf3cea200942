"""Drives online training: rounds in the JAX simulator, in SUMO, or first one and then the other."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from ml_collections import ConfigDict

from roadjax_common.compilation import jit_with_platform_options
from roadjax_common.plugins import Plugins
from tsc import experiment as offline
from tsc.config_validation import validate_config
from tsc.controllers.interface import Controller
from tsc.controllers.learned import get_model_rule_specs
from tsc.controllers.rule_binding import bind_rules, build_rule_specs
from tsc.data.dataset import Dataset
from tsc.data.episodes import create_empty_episode, summarize_zone_delay
from tsc.data.replay import add_episodes, create_empty_buffer
from tsc.errors import InputError
from tsc.jaxsim.records import ScenarioArrays
from tsc.jaxsim.rollouts import run_with_enough_slots
from tsc.learner_setup import build_nfqi_settings, create_model, get_algorithm
from tsc.learning.algorithm import require_valid_behavior, stack_trees, unstack_trees
from tsc.models.architecture import Params
from tsc.online.device_loop import Program, RunInputs, RunOutputs, run_rounds
from tsc.online.sampling import SamplingPolicy
from tsc.online.schedule import Schedule
from tsc.online.state import OnlineState, create_online_state
from tsc.sumo.simulator import Simulator

type RoundOutput = tuple[OnlineState, dict[str, float]]


class OnlineExperiment:
    """One run of a config for which `tsc.config.is_online` is true.

    Args:
        config: A signal-control config.
        simulator: SUMO, which supplies the road network, and runs the rounds that use it.
        dataset: The initial episodes, or None if `replay.episodes` is 0.
        arrays: The scenario for the JAX simulator, or None if `config.simulator` is `sumo`.
        plugins: As for `tsc.Experiment.create`.

    Attributes:
        experiment: The model, the settings and the current replay buffer.
        schedule: The rounds.
    """

    def __init__(
        self,
        config: ConfigDict,
        simulator: Simulator,
        dataset: Dataset | None = None,
        arrays: ScenarioArrays | None = None,
        plugins: Plugins | None = None,
    ) -> None:
        validate_config(config)
        network, timing, scenario = simulator.network, simulator.timing, simulator.scenario
        agent, q_function, initial_params = create_model(config, network, timing, plugins)
        create_algorithm = get_algorithm(config, plugins)
        settings = build_nfqi_settings(config, agent)
        algorithm = create_algorithm(q_function, settings)
        require_valid_behavior(algorithm, config)
        self._select_action = algorithm.select_action
        self.schedule = Schedule.from_config(config, is_on_policy=bool(self._select_action))
        agent = replace(agent, seen_seeds=tuple(self.schedule.seeds))
        rules = bind_rules(agent.get_rule_specs(), plugins)
        if self._select_action:  # other rules would change the policy that it differentiates
            default_rules = bind_rules(get_model_rule_specs(agent.architecture.kind))
            default_specs = [rule.spec for rule in default_rules if rule.stage == "mask"]
            agent = replace(agent, rules=build_rule_specs(config.policy, default_specs))
            rules = tuple(rule for rule in rules if rule.stage == "mask")

        decision_count = (scenario.end_ms - scenario.begin_ms) // round(1000 * timing.decision_s)
        if not decision_count:
            raise InputError("the episode is shorter than one decision; raise duration_s")
        episode = create_empty_episode(network, decision_count, simulator.records_zones)
        example = jax.eval_shape(q_function.build_trajectory, episode)
        buffer = create_empty_buffer(self.schedule.capacity, example)
        if dataset:
            buffer = add_episodes(buffer, offline.read_trajectories(agent, q_function, [dataset]))
        self.experiment = offline.Experiment(
            agent,
            q_function,
            create_algorithm,
            settings,
            buffer,
            config.seed,
            (),
            0.0,
            (),
            initial_params,
        )

        mask_rules = simulator.mask_rules if simulator.records_zones else None
        self._program = Program(create_algorithm, self.schedule, rules, mask_rules, decision_count)
        self._run_rounds_jit = jit_with_platform_options(
            partial(_run_group, self._program), offline.FAST_COMPILATION
        )
        self._simulator, self._arrays = simulator, arrays
        self._buffered_round_count = 0  # the rounds that the buffer is up to date with

    def copy_for_config(self, config: ConfigDict) -> Self:
        """Returns the run of a config that differs only in `tsc.config.VMAPPED_KEYS`."""
        other, buffer = copy.copy(self), jax.tree.map(jnp.copy, self.experiment.replay_buffer)
        other.experiment = replace(self.experiment.varied(config), replay_buffer=buffer)
        return other

    def create_state(self) -> OnlineState:
        """Returns the state before the first round."""
        learner = offline.init(self.experiment)
        return create_online_state(learner, self.schedule.buffered_round_count)

    def advance(self, state: OnlineState, round_count: int = 1) -> RoundOutput:
        """Returns the state after `round_count` more rounds, and the metrics of the last."""
        return advance_group([self], [state], round_count)[0]

    def _collect_in_sumo(self, params: Params, round_index: int) -> dict[str, float]:
        """Adds a round's episodes to the buffer, and returns their metrics."""
        experiment, rules = self.experiment, self._program.behavior_rules
        policy = experiment.agent.create_policy(params, [rule.spec for rule in rules])
        if select_action := self._select_action:
            if not isinstance(select_action, Partial):  # wrapping one again would hide its identity
                select_action = Partial(select_action)
            policy = SamplingPolicy(policy, select_action, experiment.seed)
        controller = Controller("learned", experiment.agent.timing, policy)
        seeds, exploration = self.schedule.get_seeds(round_index), self.schedule.exploration
        episodes = list(self._simulator.record_episodes(controller, seeds, exploration))
        trajectories = map(experiment.q_function.build_trajectory, episodes)
        buffer = add_episodes(experiment.replay_buffer, trajectories)
        self.experiment = replace(experiment, replay_buffer=buffer)
        return summarize_zone_delay(episodes)

    def _advance_in_sumo(self, state: OnlineState, round_index: int) -> RoundOutput:
        metrics = {}
        if round_index in self.schedule.collecting_rounds:
            metrics = self._collect_in_sumo(state.params, round_index)
            state = state.record_behavior_params(round_index)
        learner, update_metrics = offline.advance(self.experiment, state.learner)
        return state.replace_learner(learner), update_metrics | metrics


def advance_group(
    runs: Sequence[OnlineExperiment], states: Sequence[OnlineState], round_count: int
) -> list[RoundOutput]:
    """Returns the result of `advance` for each run. An accelerator vmaps their JAX rounds.

    Args:
        runs: One run, and others from its method `copy_for_config`.
        states: The state of each, all after the same number of rounds.
        round_count: The number of rounds to run, if that many remain.
    """
    schedule = runs[0].schedule
    first_round = int(states[0].updates) // schedule.round_updates
    stop_round = min(first_round + round_count, schedule.round_count)
    if first_round >= stop_round:
        raise InputError(
            f"all {int(states[0].updates)} updates are complete; increase nfqi.updates"
        )
    if any(run._buffered_round_count != first_round for run in runs):
        _refill_buffers(runs, states, first_round)
    outputs: list[RoundOutput] = [(state, {}) for state in states]
    if first_round < (jax_stop_round := min(stop_round, schedule.first_sumo_round)):
        outputs = _advance_in_jax(runs, states, range(first_round, jax_stop_round), True)
    for round_index in range(max(first_round, schedule.first_sumo_round), stop_round):
        pairs = zip(runs, outputs, strict=True)
        outputs = [run._advance_in_sumo(state, round_index) for run, (state, _) in pairs]
    for run in runs:
        run._buffered_round_count = stop_round
        offline.require_finite_costs(run.experiment.agent, run.experiment.replay_buffer.costs)
    episode_count = schedule.count_episodes(stop_round)
    return [(state, metrics | {"episodes": episode_count}) for state, metrics in outputs]


def _refill_buffers(
    runs: Sequence[OnlineExperiment], states: Sequence[OnlineState], completed_rounds: int
) -> None:
    """Collects the episodes of the latest rounds again, with the parameters that collected them."""
    schedule = runs[0].schedule
    if (
        completed_rounds in schedule.collecting_rounds
        and schedule.capacity == schedule.round_episodes
    ):
        rounds = range(completed_rounds, completed_rounds)  # the next round replaces every episode
    else:
        rounds = schedule.list_buffered_rounds(completed_rounds)
    episode_count = jnp.int32(schedule.count_earlier_episodes(rounds.start))
    for run in runs:
        buffer = run.experiment.replay_buffer._replace(episode_count=jnp.copy(episode_count))
        run.experiment = replace(run.experiment, replay_buffer=buffer)
    for index in rounds:
        earlier = [state._replace(params=state.get_behavior_params(index)) for state in states]
        if index < schedule.first_sumo_round:
            _advance_in_jax(runs, earlier, range(index, index + 1), applies_updates=False)
        else:
            for run, state in zip(runs, earlier, strict=True):
                run._collect_in_sumo(state.params, index)


def _advance_in_jax(
    runs: Sequence[OnlineExperiment],
    states: Sequence[OnlineState],
    rounds: range,
    applies_updates: bool,
) -> list[RoundOutput]:
    """Runs `rounds`, and runs them again with more vehicle slots if an episode overflows."""
    first = runs[0]
    assert first._arrays, "config.simulator is jax, so the scenario's arrays are required"
    inputs = [
        RunInputs(
            run.experiment.settings, run.experiment.batch_key, state, run.experiment.replay_buffer
        )
        for run, state in zip(runs, states, strict=True)
    ]
    # On a CPU, one run saturates a core.
    groups = [[item] for item in inputs] if jax.default_backend() == "cpu" else [inputs]

    def run_group(
        group: list[RunInputs], arrays: ScenarioArrays
    ) -> tuple[list[RunOutputs], np.ndarray]:
        outputs = first._run_rounds_jit(
            first.experiment.q_function, arrays, rounds.start, rounds.stop, applies_updates, group
        )
        return outputs, np.array([output.required_slot_count for output in outputs])

    results = []
    for group in groups:
        outputs, first._arrays = run_with_enough_slots(partial(run_group, group), first._arrays)
        results += outputs
    for run, result in zip(runs, results, strict=True):
        run.experiment = replace(run.experiment, replay_buffer=result.buffer)
    return [(result.state, _read_metrics(result)) for result in results]


def _run_group(program: Program, *arguments: Any) -> list[RunOutputs]:
    """Calls `run_rounds` for each item of the last argument, under one vmap."""
    *common_arguments, inputs = arguments
    run = partial(run_rounds, program, *common_arguments)
    if len(inputs) == 1:
        return [run(inputs[0])]
    return unstack_trees(jax.vmap(run)(stack_trees(inputs)), len(inputs))


def _read_metrics(outputs: RunOutputs) -> dict[str, float]:
    metrics, delay_h = jax.tree.map(float, outputs.metrics), float(outputs.zone_delay_s) / 3600
    return metrics if math.isnan(delay_h) else metrics | {"jax/zone_delay_h": delay_h}
