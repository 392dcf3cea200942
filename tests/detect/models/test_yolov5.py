import jax.numpy as jnp
import numpy as np
import pytest

from detect.models.summary import summarize_model
from detect.models.weights import resolve_architecture
from detect.models.yolov5 import YOLOv5, decode_predictions
from detect.ops.anchors import COCO_ANCHORS_WH
from launch.settings import load


def summarize_config(config_name, **model_settings):
    config, _ = load(f"detect/{config_name}")
    config.model.update(model_settings)
    return summarize_model(YOLOv5(resolve_architecture(config.model, None), class_count=2), 640)


@pytest.mark.parametrize(
    ("config_name", "model_settings", "expected_count"),
    [
        ("yolov5s", {}, 7_056_607),
        ("yolov5s", {"version": "v6"}, 7_015_519),
        ("eca_3", {}, 5_834_340),
        ("eca_5", {}, 6_687_078),
        ("eca_5", {"attention_mode": "add"}, 7_015_519 + 7),
        # A 1×1 convolution, and two dense layers with 256 / 16 hidden units.
        (
            "eca_5",
            {"attention_mode": "add", "attention_form": "dense"},
            7_015_519 + 257 * 256 + 8192,
        ),
        # After SPPF, with 512 channels, and after an upsampling, with 256.
        (
            "eca_5",
            {
                "attention_mode": "add",
                "attention_at": (9, 11),
                "attention_per_layer": ("cbam", "se"),
            },
            7_015_519 + (2 * 512 * 32 + 98) + 2 * 256 * 16,
        ),
    ],
)
def test_fused_parameter_count(config_name, model_settings, expected_count):
    assert summarize_config(config_name, **model_settings)["fused_parameters"] == expected_count


def test_unfused_parameter_count_and_gflops_match_pytorch():
    summary = summarize_config("yolov5s", version="v6")
    assert (summary["parameters"], round(summary["gflops"], 1)) == (7_025_023, 15.8)


@pytest.mark.parametrize(
    ("config_name", "block_count"), [("eca_1", 1), ("eca_2", 2), ("eca_4", 2), ("eca_6", 3)]
)
def test_number_of_replaced_c3_blocks_matches_paper(config_name, block_count):
    kinds = [module["kind"].split(",")[0] for module in summarize_config(config_name)["modules"]]
    assert (kinds.count("ECABL"), kinds.count("c3")) == (block_count, 8 - block_count)


def test_decode_predictions_matches_hand_computed_values():
    logits = [jnp.zeros((2, 3, 3, 7))] * 3
    # Stride 16, row 1, column 2, anchor 0: the sigmoids are 3/4, 1/2, 3/4, 1/4, 0.8, 0.5, 0.9.
    logits[1] = logits[1].at[1, 2, 0].set(np.log([3, 1, 3, 1 / 3, 4, 1, 9]))
    boxes_xywh, scores = decode_predictions(logits, jnp.asarray(COCO_ANCHORS_WH))
    index = 18 + (1 * 3 + 2) * 3
    np.testing.assert_allclose(boxes_xywh[index], [16 * 3, 16 * 1.5, 30 * 2.25, 61 / 4], rtol=1e-6)
    np.testing.assert_allclose(scores[index], [0.8 * 0.5, 0.8 * 0.9], rtol=1e-6)
