from dataclasses import replace

import chex
import jax
import numpy as np

from detect.models.architecture import ATTENTION_BLOCKS, Architecture, AttentionConfig
from detect.models.weights import Weights, transfer_weights
from detect.models.yolov5 import YOLOv5, infer_variable_shapes
from detect.ops.anchors import COCO_ANCHORS_WH

ARCHITECTURE = Architecture("v6", width=0.125, depth=0.33)


def sample_weights(architecture, classes, seed):
    shapes, rng = (
        infer_variable_shapes(YOLOv5(architecture, len(classes))),
        np.random.default_rng(seed),
    )
    variables = jax.tree.map(lambda array: rng.random(array.shape, np.float32), shapes)
    return Weights(architecture, classes, 64, COCO_ANCHORS_WH + seed, variables)


def test_transfer_to_same_architecture_loads_everything():
    source, target = (sample_weights(ARCHITECTURE, ("a", "b"), seed) for seed in (0, 1))
    merged, report = transfer_weights(source, target)
    chex.assert_trees_all_equal(merged.variables, source.variables)
    chex.assert_trees_all_equal(merged.anchors_wh, COCO_ANCHORS_WH)
    assert (report.loaded_fraction, report.random_modules, report.unused_modules) == (1, (), ())


def test_blocks_added_after_every_layer_leave_all_pretrained_layers_loadable():
    forms = (*ATTENTION_BLOCKS,) * 5
    attention = AttentionConfig((*range(24),), "add", forms[:24], kernel=3, reduction=16)
    source = sample_weights(ARCHITECTURE, ("a", "b"), seed=0)
    target = sample_weights(replace(ARCHITECTURE, attention=attention), ("a", "b"), seed=1)
    merged, report = transfer_weights(source, target)
    assert report.random_modules == tuple(f"attention_{index}" for index in range(24))
    params = merged.variables["params"]
    chex.assert_trees_all_equal(params, params | source.variables["params"])
    assert params["attention_12"]["excitation_1"]["kernel"].shape == (64 + 64, 8)  # a concat


def test_transfer_to_modified_architecture_loads_compatible_blocks_and_reports_others():
    attention = AttentionConfig((13,), "replace", "eca", kernel=7, reduction=16)
    source = sample_weights(ARCHITECTURE, ("a", "b", "c"), seed=0)
    target = sample_weights(replace(ARCHITECTURE, attention=attention), ("new", "A"), seed=1)
    merged, report = transfer_weights(source, target)
    assert report.random_modules == ("attention_13", "layer_14")
    assert (report.unused_modules, report.new_classes) == (("layer_13",), ("new",))
    for collection, modules in merged.variables.items():
        chex.assert_trees_all_equal(modules["layer_17"], source.variables[collection]["layer_17"])
        chex.assert_trees_all_equal(modules["layer_14"], target.variables[collection]["layer_14"])
    source_bias, target_bias, merged_bias = (
        weights.variables["params"]["head_16"]["bias"].reshape(3, -1)
        for weights in (source, target, merged)
    )
    expected_bias = np.column_stack([source_bias[:, :5], target_bias[:, 5], source_bias[:, 5]])
    np.testing.assert_array_equal(merged_bias, expected_bias)
