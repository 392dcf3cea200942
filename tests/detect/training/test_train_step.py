"""The schedule and the checkpoint layout. tests/golden/test_detector.py checks complete steps."""

import chex
import jax.numpy as jnp
import pytest
from flax import serialization

import detect.training
from detect.models.architecture import Architecture
from detect.models.yolov5 import YOLOv5
from detect.training import train_step
from detect.training.augmentation import AugmentationConfig
from detect.training.loss import AssignmentConfig, Losses
from detect.training.train_step import TrainConfig, TrainState, compute_learning_rate


def test_package_exports_step_without_jit():
    assert detect.training.step is train_step.step
    assert not hasattr(detect.training.step, "lower")


@pytest.mark.parametrize(
    ("warmup_steps", "step_index", "expected_rate"),
    [
        (3.0, 0, 2 * 1 / 4),
        (3.0, 2, 2 * 3 / 4 * (0.2 + 0.8 * 0.75)),
        (3.0, 3, 2 * (0.2 + 0.8 * 0.5)),
        (3.0, 6, 2 * 0.2),
        (0.0, 0, 2),
    ],
)
def test_learning_rate_is_warmup_factor_times_cosine_decay(warmup_steps, step_index, expected_rate):
    config = TrainConfig(
        model=YOLOv5(Architecture("v6", width=0.125, depth=0.33), class_count=2),
        optimizer_name="sgd",
        dtype="float32",
        frozen_modules=(),
        seed=0,
        total_steps=6,
        warmup_steps=warmup_steps,
        mosaic_steps=0.0,
        peak_learning_rate=2.0,
        final_rate_fraction=0.2,
        momentum=0.9,
        weight_decay=0.0,
        ema_decay=0.9,
        loss_gains=Losses(1.0, 1.0, 1.0),
        assignment=AssignmentConfig(max_ratio=4.0, exclusive=False),
        augmentation=AugmentationConfig(**detect.default_config().augment),
    )
    assert compute_learning_rate(config, step_index) == pytest.approx(expected_rate)


def test_state_serializes_with_keys_of_checkpoint_format():
    def create_state(value):
        return TrainState(
            step=jnp.int32(value),
            variables={"params": value + 1},
            ema_variables={"params": value + 2},
            optimizer_state=(value + 3,),
            anchors_wh=jnp.full((3, 3, 2), value + 4.0),
        )

    state_dict = {
        "step": jnp.int32(1),
        "variables": {"params": 2},
        "average": {"params": 3},
        "optimiser": {"0": 4},
        "anchors_wh": jnp.full((3, 3, 2), 5.0),
    }
    chex.assert_trees_all_equal(serialization.to_state_dict(create_state(1)), state_dict)
    restored_state = serialization.from_state_dict(create_state(0), state_dict)
    chex.assert_trees_all_equal(restored_state, create_state(1))
