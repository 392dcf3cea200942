"""Evaluates the pretrained Q-network on recorded observations."""

import jax

from tsc.models.model import Model
from tsc.models.q_function import compute_signal_q, create_q_function
from tsc.models.weights import load_weights


def compute_pretrained_q_values(network, timing, states):
    """Returns Q-values of shape (signals, batch, phases); masked phases are infinite."""
    architecture, params = load_weights("pretrained")
    q_function = create_q_function(Model(architecture), network, timing)

    @jax.jit
    def compute_q_values(states):
        return compute_signal_q(q_function, states, q_function(params, states))

    return compute_q_values(states)
