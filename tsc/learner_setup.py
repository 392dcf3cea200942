"""Builds the model, the algorithm and the settings that a config describes."""

import math
from dataclasses import replace

from ml_collections import ConfigDict

from roadjax_common.plugins import Plugins, get_implementation
from tsc.config import SYNTHETIC_SCENARIOS
from tsc.controllers.learned import Agent, get_model_rule_specs
from tsc.controllers.rule_binding import build_rule_specs
from tsc.errors import InputError
from tsc.learning.algorithm import AlgorithmFactory, PpoSettings, Settings
from tsc.model_kinds import ALGORITHMS, MODEL_KINDS
from tsc.models.architecture import Architecture, CostConfig, Params
from tsc.models.q_function import QFunction, create_q_function, require_matching_params
from tsc.models.weights import load_weights
from tsc.network.road_network import Network
from tsc.signals.timing import PROTOCOLS, Timing


def load_initial_model(config: ConfigDict) -> tuple[Architecture, Params | None]:
    """Returns the architecture, and the parameters in `model.weights` if that is set."""
    architecture = Architecture.from_config(config.model)
    if not config.model.weights:
        return architecture, None
    stored_architecture, params = load_weights(config.model.weights)
    # A plug-in's path can differ between runs, so only its parameters are compared.
    is_built_in = architecture.kind == stored_architecture.kind in MODEL_KINDS
    return stored_architecture if is_built_in else architecture, params


def create_model(
    config: ConfigDict, network: Network, timing: Timing, plugins: Plugins | None = None
) -> tuple[Agent, QFunction, Params | None]:
    """Returns an agent with no training seeds, its Q-function, and any initial parameters."""
    architecture, initial_params = load_initial_model(config)
    is_pretraining = config.scenario == SYNTHETIC_SCENARIOS
    agent = Agent(
        architecture,
        network=None if is_pretraining else network,
        timing=PROTOCOLS["safe"] if is_pretraining else timing,
        seen_seeds=(),
        observation=config.model.observation,
        cost=CostConfig(**config.cost),
        rules=build_rule_specs(config.policy, get_model_rule_specs(architecture.kind)),
        plugins=dict(plugins or {}),
    )
    q_function = create_q_function(agent.model, network, timing)
    if initial_params and (agent.model.plugins or config.model.weights != "pretrained"):
        require_matching_params(q_function, initial_params, f"the weights {config.model.weights}")
    return agent, q_function, initial_params


def get_algorithm(config: ConfigDict, plugins: Plugins | None = None) -> AlgorithmFactory:
    """Returns the function that `config.algorithm` names."""
    return get_implementation("algorithm", config.algorithm, ALGORITHMS, plugins, InputError)


def build_nfqi_settings(config: ConfigDict, agent: Agent) -> Settings:
    """Returns `config.nfqi`, scaled to the signal count and decision interval of `agent`."""
    settings = Settings(**config.nfqi, ppo=PpoSettings(**config.ppo))
    if agent.network is None:
        return settings
    signal_count = len(agent.network.signals)
    samples_per_transition = signal_count if agent.model.kind.is_shared else 1
    rate_factor = signal_count / max(signal_count, settings.full_rate_signals)
    return replace(
        settings,
        batch_size=math.ceil(settings.batch_size / samples_per_transition),
        learning_rate=settings.learning_rate * rate_factor,
    ).rescale_discount(agent.timing.decision_s)
