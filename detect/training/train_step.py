"""The pure training step: augmentation, loss gradient, optimizer update and EMA update."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from flax import serialization, struct, traverse_util
from jaxtyping import Array, Float, Int

from detect.models.yolov5 import YOLOv5
from detect.ops.batch_norm import fold_batch_norm, select_unfolded_stats
from detect.training.augmentation import (
    MOSAIC_TILE_COUNT,
    AugmentationConfig,
    SourceImages,
    augment_batch,
)
from detect.training.box_losses import compute_ciou_loss
from detect.training.loss import AssignmentConfig, Losses, Targets, compute_losses

_MAX_GRADIENT_NORM = 10.0


class TrainConfig(struct.PyTreeNode):
    """The constants of a run. Numbers are pytree leaves, so changing one does not recompile."""

    model: YOLOv5 = struct.field(pytree_node=False)
    optimizer_name: str = struct.field(pytree_node=False)  # "sgd" or "adamw".
    dtype: str = struct.field(pytree_node=False)  # Of activations. Weights and losses are float32.
    frozen_modules: tuple[str, ...] = struct.field(pytree_node=False)
    seed: chex.Numeric
    total_steps: chex.Numeric
    warmup_steps: chex.Numeric
    mosaic_steps: chex.Numeric  # Mosaic augmentation is disabled from this step on.
    peak_learning_rate: chex.Numeric
    final_rate_fraction: chex.Numeric  # Of `peak_learning_rate`.
    momentum: chex.Numeric
    weight_decay: chex.Numeric
    ema_decay: chex.Numeric
    loss_gains: Losses
    assignment: AssignmentConfig
    augmentation: AugmentationConfig
    box_loss_fn: Callable = struct.field(pytree_node=False, default=compute_ciou_loss)


class TrainState(struct.PyTreeNode):
    """Everything that a checkpoint stores. Its leaves are JAX or NumPy arrays."""

    step: Int[Any, ""]
    variables: dict  # The Flax collections `params` and `batch_stats`.
    ema_variables: dict  # Their exponential moving average, which evaluation and inference use.
    optimizer_state: optax.OptState
    anchors_wh: Float[Any, "3 3 2"]


# The key of each `TrainState` field in the checkpoint format.
_CHECKPOINT_KEYS = {
    "step": "step",
    "variables": "variables",
    "ema_variables": "average",
    "optimizer_state": "optimiser",
    "anchors_wh": "anchors_wh",
}


def _serialize_state(state: TrainState) -> dict:
    return serialization.to_state_dict(
        {key: getattr(state, field) for field, key in _CHECKPOINT_KEYS.items()}
    )


def _deserialize_state(template: TrainState, state_dict: dict) -> TrainState:
    targets = {key: getattr(template, field) for field, key in _CHECKPOINT_KEYS.items()}
    values = serialization.from_state_dict(targets, state_dict)
    return TrainState(**{field: values[key] for field, key in _CHECKPOINT_KEYS.items()})


serialization.register_serialization_state(
    TrainState, _serialize_state, _deserialize_state, override=True
)


def compute_learning_rate(config: TrainConfig, step_index: chex.Numeric) -> chex.Numeric:
    """Returns a cosine decay over `total_steps`, multiplied by a linear warm-up factor.

    The factor is min((step_index + 1) / (warmup_steps + 1), 1).
    """
    # optax needs static step counts, so both schedules have length 1 and take a fraction.
    decay = optax.cosine_decay_schedule(
        config.peak_learning_rate, decay_steps=1, alpha=config.final_rate_fraction
    )
    warmup = optax.linear_schedule(0.0, 1.0, transition_steps=1)
    warmup_factor = warmup((step_index + 1) / (config.warmup_steps + 1))
    return warmup_factor * decay(step_index / config.total_steps)


def compute_max_ema_decay(step_index: Any) -> Any:
    """Returns the upper bound of the EMA decay, whose time constant is about step_index / 9."""
    return (1 + step_index) / (10 + step_index)


@jax.jit
def create_train_state(
    config: TrainConfig, variables: dict, anchors_wh: Float[Array, "3 3 2"]
) -> TrainState:
    """Returns the state at step 0.

    Args:
        config: The constants of the run.
        variables: Initial `params` and `batch_stats`, which also initialize the moving average.
        anchors_wh: Anchor sizes for each stride, in pixels.
    """
    trainable_params = _select_trainable(config, variables["params"])
    optimizer_state = _create_optimizer(config, learning_rate=0.0).init(trainable_params)
    ema_variables = jax.tree.map(jnp.copy, variables)  # Donated buffers must not be aliased.
    return TrainState(jnp.int32(0), variables, ema_variables, optimizer_state, anchors_wh)


@jax.jit
def build_training_batch(
    config: TrainConfig, step_index: chex.Numeric, batches: tuple[SourceImages, ...]
) -> tuple[Float[Array, "batch size size 3"], Targets]:
    """Returns the augmented images and the targets of one step.

    Args:
        config: The constants of the run.
        step_index: With `config.seed`, it determines the PRNG key.
        batches: `MOSAIC_TILE_COUNT` batches. Each supplies one tile of every mosaic.
    """
    chex.assert_equal(len(batches), MOSAIC_TILE_COUNT)
    key = _derive_step_key(config, step_index)
    sources = jax.tree.map(lambda *tiles: jnp.stack(tiles, 1), *batches)
    augmentation = config.augmentation
    mosaic_probability: Any = jnp.where(step_index < config.mosaic_steps, augmentation.mosaic, 0)
    return augment_batch(key, sources, augmentation._replace(mosaic=mosaic_probability))


def step(
    config: TrainConfig, state: TrainState, batches: tuple[SourceImages, ...]
) -> tuple[TrainState, dict[str, Array]]:
    """Returns the state after one update, and that update's losses and learning rate.

    The function is pure, and the caller applies `jax.jit`.

    Args:
        config: The constants of the run, such as `Experiment.train_config`.
        state: The state before the update.
        batches: The result of `InputPipeline.get_batches(state.step)`.
    """
    images, targets = build_training_batch(config, state.step, batches)
    params, batch_stats = state.variables["params"], state.variables["batch_stats"]
    frozen_stats = {
        name: batch_stats[name] for name in config.frozen_modules if name in batch_stats
    }
    folded_params = fold_batch_norm(params, frozen_stats)
    unfolded_stats = select_unfolded_stats(params, frozen_stats)

    def compute_total_loss(trainable_params: dict) -> tuple[Array, tuple]:
        variables = {
            "params": folded_params | trainable_params,
            "batch_stats": unfolded_stats | _select_trainable(config, batch_stats),
        }
        logits, mutated_variables = config.model.apply(
            variables,
            images.astype(config.dtype),
            config.frozen_modules,
            mutable="batch_stats",
            # Flax derives every random stream of a block from this key and the block's path.
            rngs=_derive_step_key(config, state.step),
        )
        losses = compute_losses(
            logits, targets, state.anchors_wh, config.assignment, config.box_loss_fn
        )
        losses = jax.tree.map(jnp.multiply, config.loss_gains, losses)
        new_stats = _select_trainable(config, mutated_variables["batch_stats"])
        return len(images) * jnp.stack(losses).sum(), (losses, new_stats)

    trainable_params = _select_trainable(config, params)
    gradients, (losses, new_stats) = jax.grad(compute_total_loss, has_aux=True)(trainable_params)
    learning_rate = compute_learning_rate(config, state.step)
    updates, optimizer_state = _create_optimizer(config, learning_rate).update(
        gradients, state.optimizer_state, trainable_params
    )
    updated_variables = {
        "params": optax.apply_updates(trainable_params, updates),
        "batch_stats": new_stats,
    }
    new_state = state.replace(
        step=state.step + 1,
        variables=_merge_variables(state.variables, updated_variables),
        ema_variables=_update_ema(config, state, updated_variables),
        optimizer_state=optimizer_state,
    )
    metrics = {f"loss/{name}": loss for name, loss in losses._asdict().items()}
    return new_state, metrics | {"loss": sum(losses), "learning_rate": learning_rate}


def _derive_step_key(config: TrainConfig, step_index: chex.Numeric) -> Array:
    return jax.random.fold_in(jax.random.key(config.seed), step_index)


def _create_optimizer(config: TrainConfig, learning_rate: Any) -> optax.GradientTransformation:
    """The nesting of the chain is part of the checkpoint format."""
    clipping = optax.clip_by_global_norm(_MAX_GRADIENT_NORM)
    if config.optimizer_name == "adamw":
        adamw = optax.adamw(
            learning_rate, config.momentum, weight_decay=config.weight_decay, mask=_mask_kernels
        )
        return optax.chain(clipping, adamw)
    weight_decay = optax.add_decayed_weights(config.weight_decay, _mask_kernels)
    sgd = optax.sgd(learning_rate, config.momentum, nesterov=True)
    return optax.chain(clipping, weight_decay, sgd)


def _mask_kernels(params: dict) -> Any:
    """A plug-in's bias or scale can have several axes, and is excluded by its name."""
    return traverse_util.path_aware_map(
        lambda path, array: array.ndim > 1 and path[-1] not in ("bias", "scale"), params
    )


def _select_trainable(config: TrainConfig, collection: dict) -> dict:
    return {name: value for name, value in collection.items() if name not in config.frozen_modules}


def _merge_variables(variables: dict, overrides: dict) -> dict:
    return {name: collection | overrides[name] for name, collection in variables.items()}


def _update_ema(config: TrainConfig, state: TrainState, trainable_variables: dict) -> dict:
    """Skips frozen modules, whose values would otherwise accumulate rounding errors."""
    decay = jnp.minimum(config.ema_decay, compute_max_ema_decay(state.step))
    trainable_ema = {
        name: _select_trainable(config, collection)
        for name, collection in state.ema_variables.items()
    }
    ema_state = optax.EmaState(count=state.step, ema=trainable_ema)
    trainable_ema, _ = optax.ema(decay, debias=False).update(trainable_variables, ema_state)
    return _merge_variables(state.ema_variables, trainable_ema)
