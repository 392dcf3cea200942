"""Label names that a labeling tool has escaped or prefixed."""

import pytest

from tests.image_datasets import (
    EXPECTED_BOXES,
    get_report_boxes,
    validate_dataset,
    write_coco_dataset,
    write_file,
    write_image,
    write_labelme_dataset,
    write_voc_dataset,
    write_yolo_dataset,
)

FULL_BOX_ROW, HALF_BOX_ROW = "0 .5 .5 1 1", "0 .25 .5 .5 1"
FULL_BOX, HALF_BOX = [("0", (0, 0, 80, 40))], [("0", (0, 0, 40, 40))]


@pytest.mark.parametrize(
    "write_dataset",
    [write_yolo_dataset, write_voc_dataset, write_coco_dataset, write_labelme_dataset],
)
@pytest.mark.parametrize(
    ("image_stem", "label_stem"),
    [
        ("rear seat 4", "rear%20seat%204"),
        ("rear seat", "rear+seat"),
        ("a+b", "a%2Bb"),
        ("cafe\u0301", "caf%C3%A9"),
        ("caf\u00e9", "cafe%CC%81"),
        ("50%25", "50%2525"),
        ("rear%20seat", "rear seat"),
        ("frame", "clips%5Cframe"),
        ("frame", "frame.png"),
        ("rear seat (2)", "0a1b2c3d-rear_seat_2"),
        ("rear seat", "40512398__rear%20seat"),
        ("0a1b2c3d-frame", "frame"),
    ],
)
def test_escaped_label_matches_its_image(tmp_path, write_dataset, image_stem, label_stem):
    for path in list(write_dataset(tmp_path).rglob("d.*")):
        path.rename(path.with_stem(image_stem if path.suffix == ".png" else label_stem))
    for path in tmp_path.rglob("instances_val2017.json"):
        write_file(path, path.read_text().replace('"d.png"', f'"{label_stem}.png"'))
    for path in tmp_path.rglob("val.txt"):
        write_file(path, image_stem)
    report = validate_dataset(tmp_path)
    assert (get_report_boxes(report), report.problems) == (EXPECTED_BOXES, ())


def write_and_validate_yolo(root, image_stems, rows_by_stem):
    for seed, stem in enumerate(image_stems):
        write_image(root / f"images/{stem}.png", seed)
    for stem, row in rows_by_stem.items():
        write_file(root / f"labels/{stem}.txt", row)
    return validate_dataset(root)


@pytest.mark.parametrize(
    ("image_stems", "rows_by_stem", "expected"),
    [
        (["a b", "a%20b"], {"a%20b": FULL_BOX_ROW}, [[], FULL_BOX]),
        (["a b", "a+b"], {"a%20b": FULL_BOX_ROW, "a%2Bb": HALF_BOX_ROW}, [FULL_BOX, HALF_BOX]),
        (["11aaaaaa-a", "b c"], {"22bbbbbb-a": FULL_BOX_ROW, "b+c": HALF_BOX_ROW}, [[], HALF_BOX]),
        (["a", "b c"], {"20240131-a": FULL_BOX_ROW, "b+c": HALF_BOX_ROW}, [[], HALF_BOX]),
    ],
)
def test_lenient_match_takes_no_other_images_label(tmp_path, image_stems, rows_by_stem, expected):
    report = write_and_validate_yolo(tmp_path, image_stems, rows_by_stem)
    assert get_report_boxes(report) == {"all": expected}


@pytest.mark.parametrize(
    ("image_stems", "label_stems", "message"),
    [
        (["a"], ["11aaaaaa-a", "22bbbbbb-a"], "the name matches both"),
        (["11aaaaaa-a", "22bbbbbb-a"], ["a"], "the label matches 2 images"),
    ],
)
def test_ambiguous_upload_prefix_is_an_error(tmp_path, image_stems, label_stems, message):
    report = write_and_validate_yolo(
        tmp_path, image_stems, dict.fromkeys(label_stems, FULL_BOX_ROW)
    )
    assert report.problems[0].is_fatal
    assert message in report.problems[0].cause
