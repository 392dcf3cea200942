"""Blocks as users write them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import detect
from detect.config import validate_config
from detect.models.architecture import AttentionConfig
from detect.models.attention import SqueezeExcitation
from detect.models.attention_layer import AttentionLayer
from detect.models.layers import ConvBlock
from detect.ops.batch_norm import fold_variables

CONFIG = AttentionConfig((9,), "add", "mine", kernel=7, reduction=2)
KEY = jax.random.key(0, impl="rbg")
FEATURES = np.arange(1, 33, dtype=np.float32).reshape(2, 2, 2, 4)


class WithArgument(nn.Module):
    channel_count: int

    @nn.compact
    def __call__(self, x, training=False):
        return nn.Dropout(0.5)(nn.BatchNorm(not training)(x), not training)


class WithField(nn.Module):
    channel_count: int
    deterministic: bool = True

    def setup(self):
        self.norm = nn.BatchNorm(self.deterministic)
        self.dropout = nn.Dropout(0.5, deterministic=self.deterministic)

    def __call__(self, x):
        return self.dropout(self.norm(x))


class AlwaysTraining(nn.Module):
    channel_count: int

    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False)(x)
        return nn.Dropout(0.5, rng_collection="mask")(x, deterministic=False)


def create_sequential(channel_count):
    return nn.Sequential([nn.BatchNorm(), nn.Dropout(0.5)])


class Function(nn.Module):
    function: object

    @nn.compact
    def __call__(self, x):
        return self.function(self, x)


def create_layer(create_block):
    return AttentionLayer("mine", create_block, CONFIG, output_channel_count=4)


@pytest.mark.parametrize(
    "create_block", [WithArgument, WithField, AlwaysTraining, create_sequential]
)
def test_batch_norm_and_dropout_follow_mode_of_network(create_block):
    layer = create_layer(create_block)

    @jax.jit
    def run_both_modes(x):
        variables = layer.init(KEY, x, True)
        training = layer.apply(variables, x, True, rngs=KEY, mutable="batch_stats")
        return training, layer.apply(fold_variables(variables), x, False)

    (training_output, updates), inference_output = run_both_modes(FEATURES.astype(jnp.bfloat16))
    assert training_output.dtype == inference_output.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(inference_output), FEATURES, rtol=1e-2)
    is_retained = np.float32(training_output) != 0
    assert 0 < is_retained.mean() < 1
    normalized = (FEATURES - FEATURES.mean((0, 1, 2))) / FEATURES.std((0, 1, 2))
    np.testing.assert_allclose(np.float32(training_output), 2 * normalized * is_retained, rtol=1e-2)
    [stats] = updates["batch_stats"].values()
    np.testing.assert_allclose(stats["mean"], 0.01 * FEATURES.mean((0, 1, 2)), rtol=1e-4)


def test_plugin_receives_settings_that_its_signature_names():
    variables = jax.eval_shape(
        lambda x: create_layer(SqueezeExcitation).init(KEY, x, True), FEATURES
    )
    assert variables["params"]["excitation_1"]["kernel"].shape == (4, 2)


def test_module_without_channel_count_field_is_named():
    class WithoutField(nn.Module):
        def __call__(self, x):
            return x

    with pytest.raises(detect.InputError, match=r"mine .* NAME\(channel_count, \*\*options\)"):
        jax.eval_shape(lambda x: create_layer(WithoutField).init(KEY, x, True), FEATURES)


def test_only_conv_blocks_are_folded():
    def apply_layers(_, x):
        return nn.BatchNorm(use_scale=False, use_bias=False, name="norm")(
            ConvBlock(4, name="conv")(x)
        )

    layer = create_layer(lambda _: Function(apply_layers))
    variables = jax.eval_shape(lambda x: fold_variables(layer.init(KEY, x, True)), FEATURES)
    assert {*variables["params"]["conv"]} == {"kernel", "bias"}
    assert {*variables["batch_stats"]} == {"norm"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (None, "is of type function, but must be an instance of flax.linen.Module"),
        (lambda _, x: x[..., :2], r"returns the shape \(2, 2, 2, 2\)"),
        (lambda _, x: (x, x), "returns a tuple"),
        (lambda _, x: x @ jnp.ones((3, 3)), "fails in training .* TypeError"),
        (
            lambda self, x: x + self.variable("cache", "a", jnp.ones, 4).value,
            "has the variable cache",
        ),
        (lambda self, x: x + self.param("a", lambda _: jnp.int32(1)), "has the variable params/a"),
        (
            lambda self, x: x + self.param("a", nn.ones_init(), x.shape[1:]),
            "has .* height or width",
        ),
    ],
)
def test_invalid_block_is_named(function, message):
    layer = create_layer(lambda _: Function(function) if function else lambda x: x)

    def initialize_and_apply(x):
        return layer.apply(layer.init(KEY, x, True), x[:, :1], False)

    with pytest.raises(detect.InputError, match=f"attention block mine.* {message}"):
        jax.eval_shape(initialize_and_apply, FEATURES)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attention_at": (24,), "attention_mode": "add"}, "from 0 to 23"),
        ({"attention_at": (-1,), "attention_mode": "add"}, "from 0 to 23"),
        ({"attention_at": (9,)}, "set model.attention_mode=add"),
        ({"attention_form": "sse"}, "one of eca, dense, se, cbam, coordinate, or a plug-in"),
        ({"attention_at": (2,), "attention_per_layer": ("sse",)}, "among eca"),
        ({"attention_at": (2, 4), "attention_per_layer": ("se",)}, "one form for each layer"),
        ({"attention_at": (2, 2), "attention_per_layer": ("se", "eca")}, "free of duplicates"),
    ],
)
def test_invalid_attention_setting_is_refused(settings, message):
    config = detect.default_config()
    config.model.update(settings)
    with pytest.raises(detect.InputError, match=message):
        validate_config(config)
