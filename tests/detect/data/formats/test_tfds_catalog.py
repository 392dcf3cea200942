import json

import pytest
import tensorflow_datasets as tfds

from tests.image_datasets import get_dataset_boxes, open_test_dataset, write_file, write_image


@pytest.fixture
def download_directory(tmp_path, monkeypatch):
    """The directory that TFDS receives in place of each download."""
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    directory = tmp_path / "extracted"
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download_and_extract",
        lambda _, urls: dict.fromkeys(urls, directory),
    )
    return directory


def test_voc_is_read_from_the_catalog_by_name(download_directory, tmp_path, capsys):
    root = download_directory / "VOCdevkit/VOC2007"
    flags = "<pose>Left</pose><truncated>0</truncated><difficult>1</difficult>"
    box = "<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30</xmax><ymax>25</ymax></bndbox>"
    size = "<size><width>80</width><height>40</height></size>"
    document = f"<a>{size}<object><name>cat</name>{flags}{box}</object></a>"
    for seed, split in enumerate(("train", "val", "test")):
        write_image(root / f"JPEGImages/{split}.jpg", seed)
        write_file(root / f"Annotations/{split}.xml", document)
        write_file(root / f"ImageSets/Main/{split}.txt", split)
    dataset = open_test_dataset("tfds:voc/2007", tmp_path)
    assert get_dataset_boxes(dataset) == {
        split: [[("cat", (10, 5, 30, 25))]] for split in ("train", "val", "test")
    }
    assert dataset.split("val").ground_truths[0].crowd.tolist() == [True]
    assert capsys.readouterr().out == ""


def test_coco_is_read_from_the_catalog_by_name(download_directory, tmp_path):
    document = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 80, "height": 40}],
        "annotations": [
            {
                "id": 1,
                "image_id": 7,
                "category_id": 3,
                "bbox": [10, 5, 20, 20],
                "area": 400,
                "iscrowd": 0,
            }
        ],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(1, 81)],
    }
    for name in ("instances_train2017", "instances_val2017", "image_info_test2017"):
        write_file(download_directory / f"annotations/{name}.json", json.dumps(document))
        write_image(download_directory / name.rpartition("_")[2] / "a.jpg", len(name))
    expected = [[("class 3", (10, 5, 30, 25))]]
    dataset = open_test_dataset("tfds:coco/2017", tmp_path)
    assert get_dataset_boxes(dataset) == {"train": expected, "val": expected}
