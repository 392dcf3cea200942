import numpy as np

from detect.ops.anchors import COCO_ANCHORS_WH, compute_anchor_coverage, fit_anchors

SIZES_WH = np.repeat([[300.0, 6], [5, 200], [2, 2]], 10, axis=0)


def test_fitted_anchors_cover_boxes_that_coco_anchors_do_not():
    anchors_wh = fit_anchors(SIZES_WH, scale_range=0.5)
    assert compute_anchor_coverage(SIZES_WH, COCO_ANCHORS_WH, max_ratio=4.0) == 0
    assert compute_anchor_coverage(SIZES_WH, anchors_wh, max_ratio=4.0) == 1
    assert np.all(np.diff(anchors_wh.prod(-1).ravel()) >= 0)


def test_single_box_size_gives_nine_anchors_of_that_size():
    anchors_wh = fit_anchors(SIZES_WH[:1], scale_range=0.0)
    np.testing.assert_allclose(anchors_wh.reshape(9, 2) / SIZES_WH[0], 1, atol=0.1)
