import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import TIMING, build_config, build_toy_network
from tsc.models.architecture import Architecture
from tsc.models.model import Model
from tsc.models.padding import PaddingShape
from tsc.models.paper.q_function import compute_dueling_q
from tsc.models.q_function import create_q_function

READINGS = np.random.default_rng(0).uniform(0, 8, size=(5, 2, 6)).astype(np.float32)


def build_q_function(network, padding=None, **settings):
    architecture = Architecture.from_config(build_config(**settings).model)
    return create_q_function(Model(architecture), network, TIMING, padding)


def test_dueling_mean_excludes_masked_phases():
    value, advantages = jnp.array([[10.0]]), jnp.array([[1.0], [3], [50]])
    q = compute_dueling_q(value, advantages, np.array([True, True, False]))
    assert q[:2, 0].tolist() == [9, 11]


@pytest.mark.parametrize(
    ("kind", "encoder_size", "feature_count"),
    [("gcnn", 2 * 4 + 4 * 4, 102 * 4), ("fcnn", 205 * 102 + 103 * 102, 102)],
)
def test_parameter_count_matches_paper(simulator, kind, encoder_size, feature_count):
    q_function = build_q_function(simulator.network, model__kind=kind)
    shapes = jax.eval_shape(q_function.init_params, jax.random.key(0))
    head_size = 2 * ((feature_count + 1) * 51 + 52 * 25) + 26 * (1 + 4)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 6 * (encoder_size + head_size)


def test_fcnn_matches_numpy_reference():
    q_function = build_q_function(build_toy_network(), model__kind="fcnn")
    params = jax.jit(q_function.init_params)(jax.random.key(0))
    params = jax.tree.map(lambda leaf: leaf + 0.05, params)  # makes the biases nonzero
    signal_params = jax.tree.map(lambda leaf: np.asarray(leaf[1]), params["params"])
    head = signal_params["head"]

    def apply_dense(layer, x):
        return layer["kernel"] @ x + layer["bias"][:, 0]

    def apply_branch(name, x):
        hidden = apply_dense(head[f"{name}_1"], x).clip(0)
        return np.log1p(np.exp(apply_dense(head[name], hidden)))

    queues, speeds = READINGS[0]
    x = np.concatenate([queues / 2, 1 - speeds / 10])
    for layer in (signal_params["dense_0"], signal_params["dense_1"], head["first"]):
        x = apply_dense(layer, x).clip(0)
    advantages, value = apply_branch("advantage", x[:51]), apply_branch("value", x[51:])
    expected = value + advantages - advantages.mean()  # about 3
    np.testing.assert_allclose(
        jax.jit(q_function.__call__)(params, READINGS)[1, 0], expected, atol=2e-5
    )


@pytest.mark.parametrize("dueling", [True, False])
def test_signals_have_separate_parameters_and_padded_phase_is_infinite(dueling):
    q_function = build_q_function(build_toy_network(), model__dueling=dueling)
    params = jax.jit(q_function.init_params)(jax.random.key(0))
    compute_q = jax.jit(q_function.__call__)
    before = compute_q(params, READINGS)
    after = compute_q(jax.tree.map(lambda leaf: leaf.at[0].mul(2), params), READINGS)
    np.testing.assert_array_equal(before[1], after[1])
    assert (before[0, :, :2] != after[0, :, :2]).all()
    assert np.isinf(before).all(axis=1).tolist() == [[False, False, True], [False] * 3]


def test_padding_is_rejected():
    with pytest.raises(ValueError, match="gcnn is tied to one network"):
        build_q_function(build_toy_network(), PaddingShape(8, 4, 4, 9))
