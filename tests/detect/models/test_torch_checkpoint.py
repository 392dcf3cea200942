import pickle
import zipfile

import numpy as np
import pytest

import detect
from detect.models.architecture import Architecture
from detect.models.torch_pickle import load_torch_file
from detect.ops.anchors import COCO_ANCHORS_WH
from tests.image_datasets import LFS_POINTER, write_file
from tests.torch_files import write_checkpoint


def write_torch_file(path, pickle_bytes, storage=b""):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle_bytes)
        archive.writestr("model/data/0", storage)
    return path


def encode_tensor(offset):
    """Returns a pickle, in the text protocol, of a transposed 2×2 view of the storage."""
    storage = "(Vstorage\nctorch\nHalfStorage\nV0\nVcpu\nI5\ntQ"
    return (
        f"ctorch._utils\n_rebuild_tensor_v2\n({storage}I{offset}\n(I2\nI2\nt(I1\nI2\nttR.".encode()
    )


def test_tensor_is_a_bounds_checked_view_of_its_storage(tmp_path):
    storage = np.arange(5, dtype="<f2").tobytes()
    array = load_torch_file(write_torch_file(tmp_path / "a.pt", encode_tensor(offset=1), storage))
    assert array.tolist() == [[1, 3], [2, 4]]
    with pytest.raises(ValueError, match="buffer"):
        load_torch_file(write_torch_file(tmp_path / "a.pt", encode_tensor(offset=2), storage))


def test_global_outside_allowlist_is_rejected_without_being_called(tmp_path):
    marker_path = tmp_path / "executed"
    pickle_bytes = f"cos\nmkdir\n(V{marker_path}\ntR.".encode()
    with pytest.raises(detect.InputError, match=r"references 'os\.mkdir'"):
        detect.read_pt(write_torch_file(tmp_path / "a.pt", pickle_bytes))
    assert not marker_path.exists()
    pickle.loads(pickle_bytes)
    assert marker_path.exists()


@pytest.mark.parametrize("module", ["models.yolo", "yolov5.models.yolo"])
def test_classes_from_yolov5_repository_and_pip_package_are_accepted(module, tmp_path):
    path = write_torch_file(tmp_path / "a.pt", f"c{module}\nDetectionModel\n(tR.".encode())
    assert load_torch_file(path).class_name == "DetectionModel"


def test_unrelated_files_raise_input_error(tmp_path):
    text_path = write_file(tmp_path / "text.pt", "version https://git-lfs")
    for path in (text_path, write_torch_file(tmp_path / "a.pt", pickle.dumps({"x": 1}))):
        with pytest.raises(detect.InputError, match="not a complete YOLOv5 detection model"):
            detect.read_pt(path)


def test_checkpoint_with_ultralytics_concat_loads(tmp_path):
    path = write_checkpoint(tmp_path / "a.pt", concat_class="ultralytics.nn.modules.conv.Concat")
    weights = detect.read_pt(path)
    assert weights.architecture == Architecture("v6", width=0.125, depth=0.33)
    assert weights.classes == ("phone", "drinking")
    np.testing.assert_array_equal(weights.anchors_wh, COCO_ANCHORS_WH)


@pytest.mark.parametrize(
    "name", ["ultralytics.nn.tasks.DetectionModel", "ultralytics.nn.modules.conv.Concat2"]
)
def test_other_ultralytics_classes_are_rejected(tmp_path, name):
    pickle_bytes = "c{}\n{}\n(tR.".format(*name.rsplit(".", 1)).encode()
    with pytest.raises(detect.InputError, match=f"references '{name}'"):
        detect.read_pt(write_torch_file(tmp_path / "a.pt", pickle_bytes))


@pytest.mark.parametrize(("imgsz", "expected_size"), [(720, 736), ([400, 416], 416)])
def test_training_size_is_rounded_up_to_multiple_of_stride(tmp_path, imgsz, expected_size):
    assert detect.read_pt(write_checkpoint(tmp_path / "a.pt", imgsz=imgsz)).size == expected_size


def test_error_identifies_git_lfs_pointer(tmp_path):
    with pytest.raises(detect.InputError, match=r"best\.pt: it is a Git LFS pointer.*git lfs pull"):
        detect.read_pt(write_file(tmp_path / "best.pt", LFS_POINTER))
