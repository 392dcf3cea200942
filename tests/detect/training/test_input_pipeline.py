from collections import Counter

import numpy as np

from detect.training.input_pipeline import InputPipeline
from tests.image_datasets import open_test_dataset, write_file, write_yolo_dataset


def test_each_pass_contains_every_image_once_with_all_its_boxes(tmp_path):
    root = write_yolo_dataset(tmp_path / "data")
    write_file(root / "labels/train/c.txt", "".join(f"0 .5 .5 .5 {i / 50}\n" for i in range(1, 38)))
    split = open_test_dataset(root, tmp_path).split("train")
    pipeline = InputPipeline(split, size=64, batch_size=2, seed=0, memory_gb=0.0)
    steps = list(pipeline.iter_batches(0, 6))
    box_counts = np.concatenate([step[0].targets.is_valid.sum(1) for step in steps]).tolist()
    assert [Counter(box_counts[i : i + 3]) for i in (0, 3, 6, 9)] == [Counter([1, 2, 37])] * 4
    np.testing.assert_array_equal(next(pipeline.iter_batches(4, 5))[1].pixels, steps[5][0].pixels)

    step, row = divmod(box_counts.index(1), 2)
    batch = steps[step][0]
    assert batch.extents_wh[row].tolist() == [64, 32]
    np.testing.assert_allclose(batch.targets.boxes_xyxy[row, 0], [0, 0, 16, 8])
