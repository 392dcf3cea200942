from detect.data.labels import build_class_mapping


def test_class_mapping_ignores_case_and_separators_unless_ambiguous():
    source_classes = ["Phone call", "cup", "Cup", "face"]
    target_classes = ["CUP", "smoke", "phone_call", "cup"]
    assert build_class_mapping(source_classes, target_classes).tolist() == [2, 3, -1, -1]
