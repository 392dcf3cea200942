"""Checks that a config's model, cost and algorithm fit together, by tracing their shapes."""

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from roadjax_common.plugins import Plugins
from tsc.config import SYNTHETIC_SCENARIOS, resolve_protocol
from tsc.data.episodes import create_empty_episode
from tsc.data.replay import EpisodeContext, create_empty_buffer
from tsc.episode_sources.synthetic import PADDING
from tsc.experiment import create_state
from tsc.learner_setup import build_nfqi_settings, create_model, get_algorithm
from tsc.learning.algorithm import require_valid_behavior, run_updates
from tsc.models.q_function import create_q_function
from tsc.network.road_network import Network
from tsc.signals.timing import Timing

_DECISION_COUNT = 2


def trace_training(
    config: ConfigDict, network: Network, timing: Timing, plugins: Plugins | None = None
) -> None:
    """Raises what the first update of a run would raise, without compiling or simulating.

    Args:
        config: A signal-control config.
        network: The scenario's network. For pretraining, any network that fits its padding.
        timing: The signal timing rules.
        plugins: As for `tsc.Experiment.create`.
    """
    agent, q_function, initial_params = create_model(config, network, timing, plugins)
    create_algorithm, settings = get_algorithm(config, plugins), build_nfqi_settings(config, agent)
    require_valid_behavior(create_algorithm(q_function, settings), config)
    episode = create_empty_episode(network, _DECISION_COUNT, resolve_protocol(config) != "paper")
    episode_q_function, context = q_function, None
    if config.scenario == SYNTHETIC_SCENARIOS:
        episode_q_function = create_q_function(agent.model, network, timing, PADDING)
        context = EpisodeContext(episode_q_function, np.float32(timing.decision_s))

    def train_once() -> object:
        trajectory = episode_q_function.build_trajectory(episode)._replace(context=context)
        buffer = create_empty_buffer(1, jax.tree.map(jnp.asarray, trajectory))
        key = jax.random.key(0)
        state = create_state(create_algorithm, q_function, settings, key, initial_params)
        return run_updates(create_algorithm, q_function, settings, state, buffer, key, 1)

    jax.eval_shape(train_once)
