import flax.linen as nn
import jax

from detect.ops.batch_norm import EPSILON, normalize_and_activate
from tests.detect.gradients import assert_same_value_and_gradients, sample_normal


def test_value_and_gradients_match_flax_batch_norm_with_silu():
    def apply_reference(x, scale, bias):
        norm = nn.BatchNorm(use_running_average=False, epsilon=EPSILON)
        variables = norm.init(jax.random.key(0), x) | {"params": {"scale": scale, "bias": bias}}
        return nn.silu(norm.apply(variables, x, mutable=True)[0])

    inputs = 2 + 3 * sample_normal(2, 4, 5, 3), sample_normal(3), sample_normal(3, seed=2)
    assert_same_value_and_gradients(
        lambda *args: normalize_and_activate(*args)[0], apply_reference, *inputs
    )
