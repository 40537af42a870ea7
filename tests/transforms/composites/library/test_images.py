import numpy as np
import pytest
import tensorflow as tf

from support.oracle import check, sample

PADDINGS = ["SAME", "VALID"]


@pytest.mark.parametrize("pool", [tf.nn.max_pool3d, tf.nn.avg_pool3d])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("shapes", [None, "dynamic"])
def test_pools_volumes(pool, padding, shapes):
    windows = ([3, 2, 3], [2, 1, 2]), ([1, 2, 2], [1, 2, 2]), ([2, 1, 1], [1, 1, 1])
    check(lambda x: [pool(x, *w, padding) for w in windows], sample(2, 6, 5, 4, 3), shapes=shapes)


def test_pools_volumes_with_channels_first():
    def channels_last(x):
        pooled = tf.nn.avg_pool3d(tf.transpose(x, [0, 2, 3, 4, 1]), [3, 2, 1], 2, "SAME")
        return tf.transpose(pooled, [0, 4, 1, 2, 3])

    x = sample(2, 3, 6, 5, 4)
    check(lambda x: tf.nn.avg_pool3d(x, [3, 2, 1], 2, "SAME", "NCDHW"), x, like=channels_last)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("with_batch", [False, True])
def test_finds_the_first_of_equal_maxima(padding, with_batch):
    def pool(x):
        return tf.nn.max_pool_with_argmax(
            x, [3, 2], [2, 1], padding, include_batch_in_index=with_batch
        )

    check(pool, sample(2, 7, 5, 3).round(), shapes=[[None, None, None, 3]])


@pytest.mark.parametrize("padding", PADDINGS)
def test_patches(padding):
    def patches(x, volume):
        return (
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, 1, 3, 1], padding),
            tf.nn.dilation2d(x, sample(2, 3, 3), [1, 2, 1, 1], padding, "NHWC", [1, 2, 1, 1]),
            tf.extract_volume_patches(volume, [1, 2, 3, 1, 1], [1, 1, 2, 2, 1], padding),
        )

    shapes = [[None, None, None, 3], [None, None, 5, None, 2]]
    also = [[sample(1, 6, 7, 3), sample(1, 2, 5, 3, 2)]]
    check(patches, sample(2, 7, 6, 3), sample(2, 3, 5, 4, 2), shapes=shapes, also=also)


@pytest.mark.parametrize(
    "method", ["area", "bicubic", "bilinear", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
)
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("shapes", [None, [[None, None, None, 2]]])
def test_resizes(method, antialias, shapes):
    def resize(x):
        return [tf.image.resize(x, size, method, antialias=antialias) for size in ([5, 19], [4, 3])]

    check(resize, sample(2, 12, 9, 2), shapes=shapes)


@pytest.mark.parametrize("op", [tf.raw_ops.ResizeArea, tf.raw_ops.ResizeBicubic])
@pytest.mark.parametrize("align_corners", [False, True])
def test_old_resizes_to_a_computed_size(op, align_corners):
    def resize(x, size):
        return op(images=x, size=size, align_corners=align_corners)

    x = sample(1, 7, 5, 2, dtype="uint8")
    check(resize, x, np.array([3, 11], "i4"), also=[(x, np.array([1, 5], "i4"))])


@pytest.mark.parametrize("kernel", ["lanczos1", "box", "triangle", "keyscubic"])
def test_translates(kernel):
    def move(x):
        return tf.raw_ops.ScaleAndTranslate(
            images=x, size=[6, 9], scale=[0.5, 1.7], translation=[1.3, -2.0], kernel_type=kernel
        )

    check(move, sample(1, 8, 6, 2))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [[4, 7], [1, 12], [14, 1]])
def test_crops(method, size):
    boxes = np.array([[0, 0, 1, 1], [0.1, 0.7, 0.6, 0.2], [-0.3, 0.5, 0.8, 1.4]], "f4")
    check(
        lambda *x: tf.image.crop_and_resize(*x, size, method, -3.0),
        *(sample(2, 8, 14, 3), boxes, np.array([1, 0, 1], "i4")),
        shapes=[[None, 8, 14, 3], [None, 4], [None]],
    )


def test_colors():
    images = np.random.default_rng(0).random((2, 6, 6, 3), "f4")
    images[0] = (images[0] * 2).round() / 2  # Greys, black, and ties between channels.

    def adjust(x):
        converted = tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_contrast(x, 1.7)
        hues = [tf.image.adjust_hue(x, delta) for delta in (-0.4, 0.2)]
        return converted, hues, [tf.image.adjust_saturation(x, scale) for scale in (0.3, 2.0)]

    check(adjust, images, shapes=[[None, None, None, 3]])


@pytest.mark.parametrize(
    ("box_sets", "total", "pad"), [(1, 5, False), (3, 20, False), (3, 20, True)]
)
def test_suppresses_over_classes(box_sets, total, pad):
    random = np.random.default_rng(0)
    corners = random.random((2, 12, box_sets, 2), "f4") * 0.7
    boxes, scores = np.concatenate([corners, corners + 0.5], -1), random.random((2, 12, 3), "f4")

    def suppress(*x):
        return tf.image.combined_non_max_suppression(*x, 4, total, 0.3, 0.5, pad, not pad)

    check(suppress, boxes, scores, also=[(boxes, scores / 2)])
    fewer = boxes[:1, :7, :2], scores[:1, :7, :2]
    check(suppress, boxes, scores, shapes=[[None, None, None, 4], [None] * 3], also=[fewer])


@pytest.mark.parametrize("interpolation", ["NEAREST", "BILINEAR"])
@pytest.mark.parametrize("fill_mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
def test_warps(interpolation, fill_mode):
    def warp(images, transforms):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=images,
            transforms=transforms,
            output_shape=[9, 12],
            fill_value=2.0,
            interpolation=interpolation,
            fill_mode=fill_mode,
        )

    turned = [0.83, -1.61, 2.37, 1.29, 0.77, -6.13, 0.011, 0.023]
    transforms, x = np.array([turned, [1, 0, -0.5, 0, 1, 0.5, -0.25, 0]], "f4"), sample(2, 5, 6, 2)
    check(warp, x, transforms, also=[(x, transforms[:1])], shapes=[[None] * 4, [None, 8]])


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("stride", "multiplier"), [(1, 1), (2, 2), (3, 1)])
@pytest.mark.parametrize("shapes", [None, [[None, None, None, 3]]])
def test_transposed_depthwise(padding, stride, multiplier, shapes):
    filter, strides = sample(3, 2, 3, multiplier), [1, stride, stride, 1]

    def there_and_back(x):
        y = tf.nn.depthwise_conv2d(x, filter, strides, padding)
        return tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), filter, y, strides, padding)

    check(there_and_back, sample(2, 8, 7, 3), shapes=shapes)
