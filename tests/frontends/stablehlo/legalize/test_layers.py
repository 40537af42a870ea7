import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.jax_programs import cases, check, floats, refusal

IMAGE, X = floats(2, 6, 5, 4), floats(2, 3, 4)
NHWC = "NHWC", "HWIO", "NHWC"


def conv(kernel, strides=(1, 1), padding="SAME", layout=NHWC, **options):
    return lambda x: lax.conv_general_dilated(
        x, floats(*kernel), strides, padding, dimension_numbers=layout, **options
    )


def transposed(kernel, strides, padding, **options):
    return lambda x: lax.conv_transpose(x, floats(*kernel), strides, padding, **options)


def resize(size, method, **options):
    return lambda x: jax.image.resize(x, (x.shape[0], *size), method, **options)


@cases(
    {
        "convolution": (lambda x: nn.relu(conv((3, 3, 4, 2), (2, 2))(x) + floats(2)), "conv_2d"),
        "dilated": (conv((2, 3, 4, 2), rhs_dilation=(2, 1)), "conv_2d"),
        "grouped": (conv((3, 3, 2, 6), feature_group_count=2), "conv_2d"),
        "depthwise": (conv((3, 3, 1, 8), feature_group_count=4), "depthwise_conv_2d"),
        "padded otherwise": (conv((3, 3, 4, 2), (2, 2), [(1, 1), (2, 0)]), "pad conv_2d"),
        "dense": (lambda x: nn.relu(x @ floats(4, 3) + floats(3)), "fully_connected"),
        "bilinear": (resize((12, 8, 4), "linear"), "resize_bilinear"),
        "bilinear, smaller": (resize((4, 3, 4), "linear", antialias=False), "resize_bilinear"),
        "nearest": (resize((12, 15, 4), "nearest"), "resize_nearest_neighbor"),
    }
)
@pytest.mark.parametrize("shapes", [None, ["b, 6, 5, 4"]], ids=["static", "dynamic"])
def test_recovers_the_builtin(case, shapes):
    function, builtins = case
    assert check(function, IMAGE, shapes=shapes) == builtins.split()


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("taps", [2, 3, 4])
def test_transposed_convolution(taps, padding):
    layer = transposed((taps, taps, 4, 3), (2, 2), padding, transpose_kernel=False)
    builtins = check(lambda x: layer(x) + floats(3), IMAGE)
    assert builtins[0] == "transpose_conv"


@cases(
    {
        "channels first": (conv((3, 6, 2, 2), layout=("NCHW", "OIHW", "NCHW")), IMAGE),
        "any layout": (conv((2, 3, 6, 2), layout=("WCNH", "HOIW", "CHWN")), IMAGE),
        "one axis": (conv((2, 4, 3), (2,), layout=("NWC", "WIO", "NWC")), X),
        "one axis, causal": (conv((5, 3, 2), (1,), [(2, 0)], None, rhs_dilation=(2,)), X),
        "three axes": (
            conv((2, 2, 3, 2, 3), (1, 2, 1), layout=("NDHWC", "DHWIO", "NDHWC")),
            floats(1, 3, 4, 4, 2),
        ),
        "no axis": (conv((4, 3), (), layout=("NC", "IO", "NC")), X[0]),
        "negative padding": (conv((2, 2, 4, 2), padding=[(1, -1), (-2, 0)]), IMAGE),
        "batch groups": (conv((2, 2, 4, 6), batch_group_count=2), IMAGE),
        "spread and strided": (
            conv((3, 3, 4, 2), (2, 1), [(1, 1)] * 2, lhs_dilation=(3, 2)),
            IMAGE,
        ),
        "spread and grouped": (
            conv((3, 3, 1, 4), padding=[(1, 2)] * 2, lhs_dilation=(2, 2), feature_group_count=4),
            IMAGE,
        ),
        "transposed, short kernel": (transposed((2, 1, 4, 3), (3, 2), "VALID"), IMAGE),
        "transposed, uneven": (transposed((3, 3, 4, 3), (2, 2), [(0, 4), (3, 1)]), IMAGE),
        "transposed, one axis": (transposed((3, 4, 2), (2,), "SAME"), X),
        "transposed, three axes": (
            transposed((2, 2, 2, 2, 3), (2, 2, 2), "SAME"),
            floats(1, 2, 3, 2, 2),
        ),
        "computed kernel": (lambda x, k: jnp.convolve(x, k), floats(9), floats(3)),
        "patches": (lambda x: lax.conv_general_dilated_patches(x, (2, 2), (2, 2), "VALID"), IMAGE),
        "vectors": (lambda x: (x[0, 0] @ x[1, 1], x[0] @ x[0, 0], jnp.outer(x[0, 0], x[1, 0])), X),
        "batched products": (lambda x: (x @ x.mT, jnp.einsum("abc,dbc->dab", x, x)), X),
        "weights on the left": (lambda x: jnp.einsum("hdc,btc->bhtd", floats(2, 5, 4), x), X),
        "integer product": (
            lambda x: jnp.matmul(x, x.mT, preferred_element_type="int32"),
            (40 * X).astype(np.int8),
        ),
        "attention": (lambda x: nn.dot_product_attention(x, x, x, is_causal=True), IMAGE),
        "spectra": (
            lambda x: (abs(jnp.fft.rfft(x)), jnp.fft.fft(x).imag, abs(jnp.fft.rfft2(x))),
            X,
        ),
        "inverse spectra": (lambda x: (jnp.fft.irfft(jnp.fft.rfft(x)), jnp.fft.ifft2(x).real), X),
        "antialiased": (resize((3, 2, 4), "linear"), IMAGE),
        "cubic": (resize((9, 7, 4), "cubic"), IMAGE),
        "nearest, uneven": (resize((9, 3, 4), "nearest"), IMAGE),
    }
)
def test_agrees_with_xla(case):
    check(*case)


@cases(
    {
        "strided": conv((3, 3, 4, 2), (2, 2)),
        "transposed": transposed((3, 3, 4, 2), (2, 2), "SAME"),
    }
)
def test_dynamic_height_and_width(case):
    check(case, IMAGE, shapes=["b, h, w, 4"], also=[[floats(1, 3, 8, 4)]])


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_a_resize_between_convolutions_needs_no_transposes_of_its_own(method):
    layer = conv((6, 6, 1, 1), layout=("NCHW", "OIHW", "NCHW"))
    builtins = check(lambda x: layer(resize((6, 10, 8), method)(layer(x))), IMAGE)
    assert [name[:6] for name in builtins] == ["transp", "conv_2", "resize", "conv_2", "transp"]


def test_a_custom_call_is_listed_with_its_place_and_target():
    message = refusal(lambda x: jnp.linalg.cholesky(x @ x.T), floats(3, 3))
    assert re.search(r"stablehlo.custom_call at 'cholesky' \(.*test_layers.py:\d+:\d+\)", message)
    assert "its target 'lapack_spotrf_ffi'" in message
