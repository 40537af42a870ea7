import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample

ops = tf.raw_ops
LIMITS = {"iou_threshold": 0.3, "score_threshold": -0.5}
VERSIONS = {
    "1": (ops.NonMaxSuppression, {"iou_threshold": 0.2}),
    "2": (ops.NonMaxSuppressionV2, {"iou_threshold": 0.2}),
    "3": (ops.NonMaxSuppressionV3, LIMITS),
    "4": (ops.NonMaxSuppressionV4, LIMITS),
    "4 padded": (ops.NonMaxSuppressionV4, {**LIMITS, "pad_to_max_output_size": True}),
    "5": (ops.NonMaxSuppressionV5, {**LIMITS, "soft_nms_sigma": 0.0}),
    "5 soft": (ops.NonMaxSuppressionV5, {**LIMITS, "score_threshold": 0.1, "soft_nms_sigma": 0.5}),
    "5 padded": (
        ops.NonMaxSuppressionV5,
        {**LIMITS, "soft_nms_sigma": 0.0, "pad_to_max_output_size": True},
    ),
}


@pytest.mark.parametrize("shapes", [None, [[None, 4], [None]]])
@pytest.mark.parametrize("limit", [3, 50])
@pytest.mark.parametrize("version", VERSIONS)
def test_suppression(version, limit, shapes):
    op, options = VERSIONS[version]

    def function(boxes, scores):
        return tf.nest.flatten(op(boxes=boxes, scores=scores, max_output_size=limit, **options))

    boxes, scores = sample(30, 4), sample(30)
    also = [[boxes, scores - 9], *([[boxes[:7], scores[:7]]] if shapes else [])]
    check(function, boxes, scores, shapes=shapes, also=also)


def suppress(boxes, scores, threshold):
    return tf.image.non_max_suppression(boxes, scores, 2**31 - 1, threshold)


def test_the_first_of_equal_scores_wins():
    check(suppress, sample(40, 4), np.round(sample(40)), np.float32(0.2))


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
def test_an_overlap_at_the_threshold_is_kept(threshold):
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 0, 2, 2]])
    check(suppress, boxes, np.float32([4, 3, 2, 1]), np.float32(threshold))


def test_no_boxes():
    shapes = [[None, 4], [None], []]
    check(suppress, sample(0, 4), sample(0), np.float32(0.5), shapes=shapes)


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_a_box_without_area_is_picked_once(sigma):
    def function(boxes, scores):
        return tf.image.non_max_suppression_with_scores(boxes, scores, 9, soft_nms_sigma=sigma)

    boxes = np.float32([[0, 0, 0, 0], [0, 0, 2, 1], [1, 0, 1, 6], [0, 0, 2, 2]])
    check(function, boxes, np.float32([4, 3, 2, 1]))


@pytest.mark.parametrize("shapes", [None, [[None, 4], [None]]])
@pytest.mark.parametrize("scale", [1e-3, 1, 600])
def test_soft_suppression_only_lowers_the_scores_of_equal_boxes(scale, shapes):
    def function(boxes, scores):
        return tf.image.non_max_suppression_with_scores(boxes, scores, 50, 0.5, 0.0, 0.5)

    distinct = sample(6, 4) * np.float32(scale)
    boxes = np.concatenate([distinct, distinct, distinct[:3, [2, 3, 0, 1]], distinct[:1]])
    check(function, boxes, abs(sample(16)), shapes=shapes, rtol=1e-4)
