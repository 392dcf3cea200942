"""Opens the simulator and the training data of signal-control runs, for the training loop."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from functools import partial

import jax
from ml_collections import ConfigDict
from more_itertools import consume

from launch.cache import get_cache_directory
from launch.errors import UsageError
from launch.plugins import load_plugins
from launch.progress import log_message, track_progress
from launch.runs import provenance
from launch.task import RoundOutput, Run, RunGroup
from launch.tasks.tsc.checks import check_config
from launch.tasks.tsc.controllers.creation import create_controller
from launch.tasks.tsc.controllers.factories import get_controller_factory
from launch.tasks.tsc.evaluation import Evaluator
from launch.tasks.tsc.formats import ROUNDS_DIRECTORY, SYNTHETIC_DIRECTORY
from launch.tasks.tsc.inputs import digest_opened_inputs
from launch.tasks.tsc.online_trainer import OnlineTrainer, advance_online_runs
from launch.tasks.tsc.scenario_warnings import open_simulator, select_simulator
from launch.tasks.tsc.trainer import SignalTrainer, TrainingSetup
from roadjax_common.plugins import Plugins
from tsc.cache_keys import compute_digest, is_cacheable
from tsc.collection import collect, collect_cached
from tsc.config import SYNTHETIC_SCENARIOS, get_seeds, is_online
from tsc.controllers.rule_binding import bind_mask_rules
from tsc.data.dataset import Dataset
from tsc.episode_sources.jax_simulator import JaxSimulator
from tsc.episode_sources.scenario import ScenarioSource
from tsc.episode_sources.synthetic import ScenarioDistribution, SyntheticSource
from tsc.errors import SumoMissingError
from tsc.experiment import Experiment, advance_together
from tsc.learner_setup import load_initial_model
from tsc.learning.algorithm import State
from tsc.online.experiment import OnlineExperiment
from tsc.sumo.runtime.workers import WorkerPool
from tsc.sumo.simulator import Simulator


@contextlib.contextmanager
def open_experiment(runs: Sequence[Run]) -> Generator[RunGroup]:
    """Yields a trainer for each run. The runs differ only in `tsc.config.VMAPPED_KEYS`."""
    config = runs[0].config
    stored_dataset = check_config(config)
    plugins = load_plugins(config)
    with contextlib.ExitStack() as stack:
        if is_online(config):
            yield _open_online_group(runs, plugins, stack)
            return
        if config.scenario == SYNTHETIC_SCENARIOS:
            experiment, setup = _open_synthetic_scenarios(runs, plugins, stack)
        else:
            experiment, setup = _open_scenario(config, stored_dataset, plugins, stack)
        experiments = [experiment, *(experiment.varied(run.config) for run in runs[1:])]
        trainers = [SignalTrainer(*pair, setup) for pair in zip(runs, experiments, strict=True)]
        input_digests = digest_opened_inputs(config, setup.evaluator.simulator)
        yield RunGroup(trainers, partial(_advance_runs, trainers), input_digests)


def _open_online_group(
    runs: Sequence[Run], plugins: Plugins, stack: contextlib.ExitStack
) -> RunGroup:
    config = runs[0].config
    simulator = stack.enter_context(open_simulator(config, plugins))
    training_simulator = select_simulator(simulator, config.simulator)
    dataset = arrays = None
    if config.replay.episodes:
        dataset = _collect_initial_dataset(config, simulator, training_simulator, plugins)
    if isinstance(training_simulator, JaxSimulator):
        arrays = training_simulator.build_training_arrays()
    online = OnlineExperiment(config, simulator, dataset, arrays, plugins)
    evaluator = Evaluator(ScenarioSource(simulator, get_cache_directory()), simulator, plugins)
    digest = _compute_data_digest(online.experiment)
    setup = TrainingSetup(evaluator, "", digest, dataset.provenance if dataset else None)
    trainers = [OnlineTrainer(run, online.copy_for_config(run.config), setup) for run in runs]
    input_digests = digest_opened_inputs(config, simulator)
    return RunGroup(trainers, partial(advance_online_runs, trainers), input_digests)


def _compute_data_digest(experiment: Experiment) -> str:
    return compute_digest(jax.device_get((experiment.replay_buffer, experiment.initial_params)))


def _advance_runs(
    trainers: Sequence[SignalTrainer], states: Mapping[int, State]
) -> dict[int, RoundOutput]:
    """Advances the runs whose indices are the keys of `states`."""
    # Rounding depends on the size of the vmapped axis, so a duplicate replaces each other run.
    indices = [index if index in states else min(states) for index in range(len(trainers))]
    outputs = advance_together(
        [trainers[index].experiment for index in indices], [states[index] for index in indices]
    )
    return {index: outputs[index] for index in states}


def _open_scenario(
    config: ConfigDict, dataset: Dataset | None, plugins: Plugins, stack: contextlib.ExitStack
) -> tuple[Experiment, TrainingSetup]:
    """Collects the initial episodes, unless `dataset` supplies them."""
    simulator: Simulator | None
    if dataset is None:
        simulator = stack.enter_context(open_simulator(config, plugins))
        training_simulator = select_simulator(simulator, config.simulator)
        dataset = _collect_initial_dataset(config, simulator, training_simulator, plugins)
    else:
        origin = dataset.provenance
        log_message(
            f"training on {dataset.path}: {len(dataset)} episodes of {origin.controller}"
            f"{' in the JAX simulator' if origin.jax else ''}, "
            f"with exploration {origin.exploration:g} and demand scale {origin.demand_scale:g}"
        )
        simulator = _open_evaluation_simulator(config, dataset, plugins, stack)
    experiment = Experiment.create(config, dataset, plugins)
    source = ScenarioSource(simulator, get_cache_directory()) if simulator else None
    evaluator = Evaluator(source, simulator, plugins)
    digest = _compute_data_digest(experiment)
    return experiment, TrainingSetup(evaluator, ROUNDS_DIRECTORY, digest, dataset.provenance)


def _open_synthetic_scenarios(
    runs: Sequence[Run], plugins: Plugins, stack: contextlib.ExitStack
) -> tuple[Experiment, TrainingSetup]:
    """Collects the initial episodes into each run's directory."""
    config, replay = runs[0].config, runs[0].config.replay
    workers = stack.enter_context(contextlib.closing(WorkerPool(config.sumo.workers)))
    mask_rules = bind_mask_rules(config.policy, plugins)
    source = SyntheticSource(ScenarioDistribution(**config.towns), workers, mask_rules)
    factory, seeds = get_controller_factory(replay.controller, plugins), get_seeds(replay)
    data_digest = compute_digest(load_initial_model(config)[1])
    input_digests = digest_opened_inputs(config, simulator=None)
    for run in runs:
        # A directory that has episodes but no run record could not be resumed.
        provenance.record_start(run, data_digest, input_digests)
        directory = run.workdir / SYNTHETIC_DIRECTORY
        collection = source.start_collection(factory, seeds, replay.exploration, directory, 0)
        consume(iter(track_progress(collection, None, "collecting")))
    datasets = source.open_datasets(seeds, runs[0].workdir / SYNTHETIC_DIRECTORY, 0)
    setup = TrainingSetup(
        Evaluator(source, None, plugins),
        SYNTHETIC_DIRECTORY,
        data_digest,
        datasets[-1].provenance,
        factory,
    )
    return Experiment.create(config, datasets, plugins), setup


def _collect_initial_dataset(
    config: ConfigDict, sumo: Simulator, simulator: Simulator, plugins: Plugins
) -> Dataset:
    """Collects in `simulator`. `sumo` runs the search for `tuned`."""
    replay = config.replay
    controller = create_controller(replay.controller, sumo, config, plugins)
    log_message(f"preparing {replay.episodes} episodes of {replay.controller}")
    if not is_cacheable(controller, simulator.mask_rules):  # an entry would never be read again
        directory = simulator.scratch_directory / "replay"
        return collect(simulator, controller, get_seeds(replay), directory, replay.exploration)
    dataset = collect_cached(
        simulator, controller, get_seeds(replay), get_cache_directory(), replay.exploration
    )
    log_message(f"replay dataset: {dataset.path}")
    return dataset


def _open_evaluation_simulator(
    config: ConfigDict, dataset: Dataset, plugins: Plugins, stack: contextlib.ExitStack
) -> Simulator | None:
    """Returns None if the config evaluates nothing, or if SUMO is not installed."""
    if not (config.validation.episodes or config.evaluation.episodes):
        return None
    try:
        simulator = stack.enter_context(open_simulator(config, plugins))
    except SumoMissingError as error:
        log_message(f"warning: training without evaluation, because {error}")
        return None
    if not simulator.network.has_same_layout(dataset.network):
        raise UsageError(
            f"{dataset.path} was collected on another network than {config.scenario}; "
            "set --config.scenario to the dataset's scenario"
        )
    return simulator
