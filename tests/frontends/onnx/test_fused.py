"""The ops of ONNX Runtime's optimizer, against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import check_node, floats


def check(op, *inputs, **options):
    check_node(f"com.microsoft.{op}", inputs, atol=1e-4, **options)


def test_activations():
    x = floats(2, 3, 4)
    check("Gelu", x)
    check("QuickGelu", x)
    check("BiasGelu", x, floats(4))
    check("FastGelu", x, floats(4))


def test_layers():
    image, kernel = floats(1, 2, 4, 4), floats(3, 2, 3, 3)
    clip = {"activation": "Clip", "activation_params": [-1.0, 2.0]}
    check("FusedConv", image, kernel, floats(3), floats(1, 3, 4, 4), pads=[1] * 4, **clip)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.2}
    check("FusedGemm", floats(2, 3), floats(4, 3), floats(4), transB=1, **leaky)
    check("FusedMatMul", floats(3, 2, 5), floats(2, 4, 5), transBatchA=1, transB=1, alpha=0.5)


def test_norms():
    x, skip, outputs = floats(2, 3, 8), floats(2, 3, 8), ["y", "", "", "total"]
    check("SkipLayerNormalization", x, skip, *floats(3, 8), outputs=outputs, epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", x, skip, floats(8), outputs=outputs, epsilon=0.1)
    check_node("SimplifiedLayerNormalization", [x, floats(8)], epsilon=0.1)
    ids, mask = np.int32([[4, 1, 3], [0, 2, 2]]), np.int32([[1, 1, 0], [1, 0, 0]])
    tables = floats(5, 8), floats(6, 8), floats(2, 8)
    check("EmbedLayerNormalization", ids, 1 - mask, *tables, *floats(2, 8), mask, outputs=3)


MASKS = [None, np.int32([3, 2]), np.int32([[1, 0, 1], [0, 1, 1]]), np.int32([np.tri(3)] * 2)]


@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask):
    x, bias = floats(2, 3, 8), floats(1, 2, 3, 3)
    sizes = {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 6]}
    check("Attention", x, floats(8, 14), floats(14), mask, None, bias, **sizes)
    check("MultiHeadAttention", x, *floats(2, 2, 3, 8), floats(24), mask, bias, num_heads=2)


def test_causal_attention_with_a_cache():
    x, past, options = floats(2, 3, 8), floats(2, 2, 2, 4, 4), {"num_heads": 2, "unidirectional": 1}
    check("Attention", x, floats(8, 24), floats(24), None, past, outputs=2, **options)
    check("MultiHeadAttention", x, *floats(2, 2, 3, 8), *[None] * 3, *past, outputs=3, **options)


@pytest.mark.parametrize("positions", [[2], [[3, 0, 1], [1, 2, 5]]])
def test_rotary_embedding(positions):
    x, tables = floats(2, 3, 8), floats(2, 6, 2)
    check("RotaryEmbedding", x, np.int64(positions), *tables, fed=2, interleaved=len(positions) - 1)


@pytest.mark.parametrize(
    "options", [{}, {"do_rotary": 1, "softcap": 2.0}, {"local_window_size": 2}]
)
@pytest.mark.parametrize(
    ("length", "cached", "last"), [(4, 0, [3, 3]), (1, 5, [5, 3]), (1, 8, [2, 4])]
)
def test_group_query_attention(options, length, cached, last):
    new = floats(2, length, 64), *floats(2, 2, length, 32)
    past = floats(2, 2, 2, cached, 16) if cached else [None] * 2
    tables = floats(2, 8, 8) if "do_rotary" in options else []
    lengths = np.int32(last), np.int32(max(last) + 1)
    heads = {"num_heads": 4, "kv_num_heads": 2}
    check(
        "GroupQueryAttention", *new, *past, *lengths, *tables, fed=6, outputs=3, **heads, **options
    )
