"""Near-duplicates, in synthetic recordings that pan across a smooth random pattern."""

import numpy as np
from PIL import Image, ImageEnhance

from tests.image_datasets import open_test_dataset, validate_dataset, write_file


def render_frame(recording_id, frame_index=0):
    cells = np.random.default_rng(recording_id).integers(256, size=(12, 40, 3), dtype=np.uint8)
    pattern = Image.fromarray(cells).resize((400, 120), Image.Resampling.BICUBIC)
    return pattern.crop((2 * frame_index, 0, 2 * frame_index + 160, 120))


def write_sample(image, path):
    write_file(path.with_suffix(".txt"), "0 .5 .5 .2 .2")
    image.save(path)


def test_only_copies_and_adjacent_frames_are_leaks(tmp_path):
    for i in range(30):
        write_sample(render_frame(i), tmp_path / f"train/{i}.png")
    write_sample(render_frame(0).resize((80, 60)), tmp_path / "val/0.jpg")
    write_sample(ImageEnhance.Brightness(render_frame(1)).enhance(0.6), tmp_path / "val/1.png")
    write_sample(render_frame(2).transpose(Image.Transpose.FLIP_LEFT_RIGHT), tmp_path / "val/2.png")
    write_sample(render_frame(3, 1), tmp_path / "test/3.png")
    for i in range(30, 45):
        write_sample(render_frame(i), tmp_path / f"val/{i}.png")
    report = validate_dataset(tmp_path)
    pairs = {
        tuple(validated.sample.name.removeprefix(f"{tmp_path}/")[:-4] for validated in leak.samples)
        for leak in report.leaks
    }
    assert pairs == {*((f"val/{i}", f"train/{i}") for i in range(3)), ("test/3", "train/3")}
    causes = [problem.cause for problem in report.problems]
    assert sum("near-duplicate in train (3 in total)" in cause for cause in causes) == 1


def test_automatic_split_divides_no_recording_even_with_shuffled_file_names(tmp_path):
    file_numbers = np.random.default_rng(0).permutation(100)
    for i, file_number in enumerate(file_numbers):
        write_sample(render_frame(i // 10, i % 10), tmp_path / f"data/{file_number:02}.png")
    recording_ids = np.argsort(file_numbers) // 10
    val_selections = set()
    for seed in range(4):
        dataset = open_test_dataset(tmp_path / "data", tmp_path, split_seed=seed)
        train_ids, val_ids = (
            {*recording_ids[dataset.split(name).source_indices]} for name in ("train", "val")
        )
        assert (len(train_ids), len(val_ids), dataset.warnings) == (8, 2, ())
        val_selections.add(frozenset(val_ids))
    assert len(val_selections) > 1


def test_end_of_a_single_recording_is_held_out_with_a_warning(tmp_path):
    for i in range(20):
        write_sample(render_frame(0, i), tmp_path / f"data/frame_{i}.png")
    dataset = open_test_dataset(tmp_path / "data", tmp_path)
    val_images = {image.tobytes() for image in dataset.split("val").iter_images()}
    assert val_images == {render_frame(0, i).tobytes() for i in range(16, 20)}
    assert "one recording" in dataset.warnings[0].cause


def test_roboflow_variants_of_an_image_are_in_one_split(tmp_path):
    for i in range(30):
        write_sample(render_frame(i), tmp_path / f"data/p{i // 3}_jpg.rf.{i:032x}.png")
    indices = open_test_dataset(tmp_path / "data", tmp_path).split("val").source_indices
    assert np.bincount(np.array(indices) // 3).tolist().count(3) == 2 == len(indices) / 3
