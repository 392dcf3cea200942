"""Training from replay datasets: call `init`, then `advance` for each round, then `evaluate`.

For growing-batch training, call `grow` before each `advance`. Pretraining is such an experiment,
with a `SyntheticSource` as its simulator.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from ml_collections import ConfigDict
from more_itertools import chunked, consume

from roadjax_common.compilation import jit_with_platform_options
from roadjax_common.plugins import Plugins
from tsc.arrays import get_namespace
from tsc.collection import require_matching_masks
from tsc.config import compute_replay_seeds
from tsc.config_validation import validate_config
from tsc.controllers.interface import Controller, ControllerFactory
from tsc.controllers.learned import Agent
from tsc.controllers.rule_binding import bind_rules
from tsc.data.dataset import Dataset
from tsc.data.replay import (
    EpisodeContext,
    ReplayBuffer,
    Trajectory,
    add_episodes,
    build_replay_buffer,
)
from tsc.episode_sources.interface import EpisodeSource
from tsc.episode_sources.scenario import ScenarioSource
from tsc.episode_sources.synthetic import PADDING
from tsc.errors import InputError
from tsc.learner_setup import build_nfqi_settings, create_model, get_algorithm
from tsc.learning import algorithm
from tsc.learning.algorithm import AlgorithmFactory, AlgorithmState, Settings
from tsc.models.architecture import Params
from tsc.models.q_function import QFunction, create_q_function
from tsc.sumo.simulator import Simulator


@dataclass(frozen=True)
class Experiment:
    """The model, settings and training data of one run. Only `grow` changes the data.

    Attributes:
        agent: Builds a controller from parameters. If its `network` is None, each episode has a
            different network, padded to `PADDING`.
        q_function: The Q-function on the first dataset's network.
        create_algorithm: The function that `config.algorithm` names.
        settings: The algorithm's hyperparameters, from `build_nfqi_settings`.
        replay_buffer: The episodes so far, with capacity for those of `round_seeds`.
        seed: Seed of the initial parameters and the batches.
        round_seeds: The seeds of the episodes to add after each round.
        round_exploration: Probability of a random phase in those episodes.
        latest_datasets: The datasets that were added last.
        initial_params: The parameters to fine-tune, or None for a random initialization.
        pending_collection: The asynchronous collection that `advance` waits for.
    """

    agent: Agent
    q_function: QFunction
    create_algorithm: AlgorithmFactory
    settings: Settings
    replay_buffer: ReplayBuffer
    seed: int
    round_seeds: tuple[Sequence[int], ...]
    round_exploration: float
    latest_datasets: Sequence[Dataset]
    initial_params: Params | None = None
    pending_collection: Iterable[None] = ()

    @classmethod
    def create(
        cls,
        config: ConfigDict,
        dataset: Dataset | Sequence[Dataset],
        plugins: Plugins | None = None,
    ) -> Self:
        """Returns the experiment of `config`, with the episodes of `dataset` on the device.

        Args:
            config: A signal-control config.
            dataset: The initial episodes. Several datasets must have the same network and timing,
                unless `config.scenario` is `towns`.
            plugins: The callables that `config` names, other than built-ins, by that name.
        """
        validate_config(config)
        datasets = [dataset] if isinstance(dataset, Dataset) else dataset
        round_seeds = compute_round_seeds(config)
        seeds = tuple(chain(*(dataset.provenance.seeds for dataset in datasets), *round_seeds))
        network, timing = datasets[0].network, datasets[0].provenance.timing
        agent, q_function, initial_params = create_model(config, network, timing, plugins)
        agent = replace(agent, seen_seeds=seeds)
        create_algorithm, settings = (
            get_algorithm(config, plugins),
            build_nfqi_settings(config, agent),
        )
        algorithm.require_valid_behavior(create_algorithm(q_function, settings), config)
        if not config.replay.path and (config.replay.capacity or not config.replay.episodes):
            raise InputError("this config trains online, so pass it to tsc.OnlineExperiment")
        trajectories = read_trajectories(agent, q_function, datasets)
        return cls(
            agent=agent,
            q_function=q_function,
            create_algorithm=create_algorithm,
            settings=settings,
            replay_buffer=build_replay_buffer(len(seeds), trajectories),
            seed=config.seed,
            round_seeds=round_seeds,
            round_exploration=config.replay.round_exploration,
            latest_datasets=datasets,
            initial_params=initial_params,
        )

    @property
    def batch_key(self) -> PRNGKeyArray:
        """The key from which every batch is sampled."""
        return _split_seed(self.seed)[1]

    def varied(self, config: ConfigDict) -> Self:
        """Returns the experiment of a config that differs only in `tsc.config.VMAPPED_KEYS`."""
        validate_config(config)
        buffer = self.replay_buffer
        if self.round_seeds:  # `grow` donates the buffer, so each experiment needs a copy
            buffer = jax.tree.map(jnp.copy, buffer)
        settings = build_nfqi_settings(config, self.agent)
        return replace(self, settings=settings, seed=config.seed, replay_buffer=buffer)


def compute_round_seeds(config: ConfigDict) -> tuple[Sequence[int], ...]:
    """Returns the seeds of the episodes to add after each round, up to the last that adds any."""
    seeds = () if config.replay.path else compute_replay_seeds(config)[config.replay.episodes :]
    return tuple(chunked(seeds, config.replay.round_episodes or None))


def init(experiment: Experiment) -> AlgorithmState:
    """Returns the learner's state before the first update."""
    return _create_state_jit(
        experiment.create_algorithm,
        experiment.q_function,
        experiment.settings,
        _split_seed(experiment.seed)[0],
        experiment.initial_params,
    )


def grow(
    experiment: Experiment,
    state: AlgorithmState,
    simulator: Simulator | EpisodeSource,
    directory: str | Path,
    create_initial_controller: ControllerFactory | None = None,
) -> Experiment:
    """Returns the experiment with the episodes that are due before the next round.

    Args:
        experiment: Its replay buffer is donated, so it must not be used again.
        state: Its greedy policy is the behavior policy.
        simulator: Collects the episodes. An asynchronous source also starts on the next round's.
        directory: Stores the episodes. A resumed run reads them from there.
        create_initial_controller: The behavior policy while the parameters are still random, which
            only an asynchronous source needs.
    """
    source, directory = _convert_to_source(simulator), Path(directory)
    completed_rounds = int(state.updates) // experiment.settings.round_updates
    buffer, datasets = experiment.replay_buffer, experiment.latest_datasets
    loaded_seeds = set(experiment.agent.seen_seeds[: int(buffer.episode_count)])

    pending_collection: Iterable[None] = ()
    collected_round = completed_rounds + source.is_asynchronous
    if 1 <= collected_round <= len(experiment.round_seeds):
        seeds = experiment.round_seeds[collected_round - 1]
        create_controller = build_controller_factory(experiment, state, is_behavior_policy=True)
        if create_initial_controller and not (completed_rounds or experiment.initial_params):
            create_controller = create_initial_controller
        if seeds[0] not in loaded_seeds:
            pending_collection = source.start_collection(
                create_controller, seeds, experiment.round_exploration, directory, collected_round
            )
    if not source.is_asynchronous:
        consume(iter(pending_collection))

    for round_number, seeds in enumerate(experiment.round_seeds[:completed_rounds], start=1):
        if seeds[0] not in loaded_seeds:
            datasets = source.open_datasets(seeds, directory, round_number)
            trajectories = read_trajectories(experiment.agent, experiment.q_function, datasets)
            buffer = add_episodes(buffer, trajectories)
    return replace(
        experiment,
        replay_buffer=buffer,
        latest_datasets=datasets,
        pending_collection=pending_collection,
    )


def advance(
    experiment: Experiment, state: AlgorithmState
) -> tuple[AlgorithmState, dict[str, float]]:
    """Returns the state after one round of updates, and the algorithm's mean metrics."""
    return advance_together([experiment], [state])[0]


def advance_together(
    experiments: Sequence[Experiment], states: Sequence[AlgorithmState]
) -> list[tuple[AlgorithmState, dict[str, float]]]:
    """Returns the result of `advance` for each experiment.

    On an accelerator they run as one vmapped program. On a CPU, one run saturates a core, so they
    run in sequence, and each result is bitwise equal to that of a separate run.

    Args:
        experiments: One experiment, and others from its method `varied`.
        states: The state of each, all after the same number of updates.
    """
    first = experiments[0]
    total_count = first.settings.updates
    update_count = min(first.settings.round_updates, total_count - int(states[0].updates))
    if update_count <= 0:
        raise InputError(f"all {total_count} updates are complete; increase nfqi.updates")
    settings = [experiment.settings for experiment in experiments]
    buffers = [experiment.replay_buffer for experiment in experiments]
    keys = [experiment.batch_key for experiment in experiments]
    if len(experiments) == 1 or jax.default_backend() == "cpu":
        runs = zip(settings, states, buffers, keys, strict=True)
        results = [
            _run_updates_jit(first.create_algorithm, first.q_function, *run, update_count)
            for run in runs
        ]
    else:
        buffers = buffers if first.round_seeds else first.replay_buffer
        results = _run_vmapped_updates_jit(
            first.create_algorithm, first.q_function, settings, states, buffers, keys, update_count
        )
    # These episodes depend on `states`, so they must be stored before the next checkpoint.
    for experiment in experiments:
        consume(iter(experiment.pending_collection))
    return [(state, jax.tree.map(float, metrics)) for state, metrics in results]


def evaluate(
    experiment: Experiment,
    state: AlgorithmState,
    simulator: Simulator | EpisodeSource,
    seeds: Sequence[int],
) -> dict:
    """Returns the metrics of the state's greedy controller, as one entry of `tsc.compare`.

    Args:
        experiment: The experiment that `state` belongs to.
        state: Holds the parameters to evaluate.
        simulator: Runs the episodes.
        seeds: One seed per episode, none of which was used in training.
    """
    factories = {"learned": build_controller_factory(experiment, state)}
    return _convert_to_source(simulator).compare_controllers(factories, seeds)["learned"]


def build_controller_factory(
    experiment: Experiment, state: AlgorithmState, is_behavior_policy: bool = False
) -> ControllerFactory:
    """Returns a factory of the greedy controller for `state.params`, named `learned`.

    Args:
        experiment: The experiment that `state` belongs to.
        state: Holds the parameters.
        is_behavior_policy: Whether the controller collects training episodes. In pretraining it
            then omits the rules that change Q-values.
    """
    agent = experiment.agent
    if agent.network is not None:
        controller = agent.controller(state.params)
        return lambda network, timing: controller
    policy = agent.create_policy(state.params, agent.get_rule_specs(), PADDING)
    if is_behavior_policy:
        policy = replace(policy, rules=tuple(rule for rule in policy.rules if rule.stage != "cost"))
    return lambda network, timing: Controller("learned", timing, policy)


def _convert_to_source(simulator: Simulator | EpisodeSource) -> EpisodeSource:
    return ScenarioSource(simulator) if isinstance(simulator, Simulator) else simulator


def read_trajectories(
    agent: Agent, q_function: QFunction, datasets: Sequence[Dataset]
) -> Iterator[Trajectory]:
    """Yields each episode as `q_function` reads it, after checking its masks and costs."""
    rules = bind_rules(agent.get_rule_specs(), agent.plugins)
    for dataset in datasets:
        if agent.model.kind.reads_zones:
            require_matching_masks(dataset, rules)
        context = None
        if agent.network is None:
            timing = dataset.provenance.timing
            q_function = create_q_function(agent.model, dataset.network, timing, PADDING)
            context = EpisodeContext(q_function, np.float32(timing.decision_s))
        for episode in dataset:
            trajectory = q_function.build_trajectory(episode)
            require_finite_costs(agent, trajectory.costs)
            yield trajectory._replace(context=context)


def require_finite_costs(agent: Agent, costs: Any) -> None:
    """Raises `InputError` if the agent's cost function has returned NaN or infinity."""
    if not get_namespace(costs).isfinite(costs).all():
        raise InputError(
            f"the cost {agent.model.cost_name} is not finite in an episode; it must also be "
            "finite for an empty lane"
        )


def _split_seed(seed: int) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """Returns the key of the initial parameters, and the key of the batches."""
    init_key, batch_key = jax.random.split(jax.random.key(seed))
    return init_key, batch_key


def create_state(
    create_algorithm: AlgorithmFactory,
    q_function: QFunction,
    settings: Settings,
    key: PRNGKeyArray,
    initial_params: Params,
) -> AlgorithmState:
    """Returns the algorithm's first state, with random parameters if `initial_params` is None."""
    params = q_function.init_params(key) if initial_params is None else initial_params
    algorithm_key = jax.random.fold_in(key, 1)
    return algorithm.create_state(create_algorithm, q_function, settings, algorithm_key, params)


# On a CPU, compilation is much of a short run. Optimization level 1 runs as fast as the default
# of 3, and level 0 suffices for a function that runs once.
FAST_COMPILATION = {"cpu": {"xla_backend_optimization_level": 1}}
_create_state_jit = jit_with_platform_options(
    create_state, {"cpu": {"xla_backend_optimization_level": 0}}, static_argnames="create_algorithm"
)
_STATIC_ARGUMENTS = ("create_algorithm", "update_count")
_run_updates_jit = jit_with_platform_options(
    algorithm.run_updates, FAST_COMPILATION, static_argnames=_STATIC_ARGUMENTS
)
_run_vmapped_updates_jit = jit_with_platform_options(
    algorithm.run_vmapped_updates, FAST_COMPILATION, static_argnames=_STATIC_ARGUMENTS
)
