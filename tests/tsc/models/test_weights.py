from pathlib import Path

import chex
import numpy as np
import pytest

import tsc
from launch import config_loader
from tsc.models.architecture import Architecture
from tsc.models.weights import load_weights, save_weights


def test_pretrained_weights_are_small_and_match_pretrain_config():
    assert Path(tsc.__file__).with_name("pretrained.npz").stat().st_size < 1e6
    expected = Architecture.from_config(config_loader.resolve_config("tsc/pretrain", {}).model)
    assert load_weights("pretrained")[0] == expected


def test_weights_round_trip(tmp_path):
    architecture, params = load_weights("pretrained")
    save_weights(tmp_path / "weights.npz", architecture, params)
    loaded_architecture, loaded_params = load_weights(str(tmp_path / "weights.npz"))
    assert loaded_architecture == architecture
    chex.assert_trees_all_equal(loaded_params, params)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: None, "no weights at"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(b"PK\x03\x04 truncated"), "is damaged"),
        (lambda path: np.savez(path, other=1), "not the weights.npz of a run"),
        (lambda path: np.savez(path, format=np.array([{}])), "is damaged"),  # a pickle
        (lambda path: np.savez(path, format=2), "has weights format 2"),
    ],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, write_file, message):
    write_file(tmp_path / "weights.npz")
    with pytest.raises(tsc.InputError, match=message):
        load_weights(str(tmp_path / "weights.npz"))
