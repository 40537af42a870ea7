import pytest

from support.tfl_cases import CASES, ELEMENTS, Graph, ints
from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I4, I8, I16, Quantized, const

INT8, CHANNELS = Quantized(I8, 0.5), Quantized(I8, [0.5, 0.25], axis=0)


def dense(g, weights, **options):
    return tfl.FullyConnected(g(1, 2), g(2, 2, element=weights), **options)


def conv(g, weights, depth=2):
    return tfl.Conv2D(g(1, 1, 1, depth), g(2, 1, 1, 2, element=weights))


@pytest.mark.parametrize(
    ("element", "build", "version", "release"),
    [
        ("f32", lambda g: dense(g, F32), 1, "1.5"),
        ("f32", lambda g: dense(g, INT8), 3, "1.14"),
        ("f32", lambda g: dense(g, F32, keep_num_dims=True), 5, "2.0"),
        (
            "f32",
            lambda g: dense(g, INT8, keep_num_dims=True, asymmetric_quantize_inputs=True),
            9,
            "2.3",
        ),
        ("f32", lambda g: dense(g, CHANNELS), 12, "2.17"),
        ("qi8", lambda g: dense(g, INT8), 4, "1.14"),
        ("qi8", lambda g: dense(g, Quantized(I4, 0.5), keep_num_dims=True), 10, "2.11"),
        ("qi16", lambda g: dense(g, Quantized(I4, 0.5)), 13, "2.18"),
        ("f32", lambda g: conv(g, INT8), 2, "1.14"),
        ("f32", lambda g: conv(g, CHANNELS), 5, "2.4"),
        ("qi8", lambda g: conv(g, CHANNELS), 3, "1.14"),
        ("qi16", lambda g: conv(g, CHANNELS), 4, "2.3"),
        ("qi8", lambda g: conv(g, CHANNELS, depth=4), 6, "2.9"),
        ("qi16", lambda g: tfl.Add(g(1), g(1)), 3, "2.4"),
        ("i16", lambda g: tfl.Add(g(1), g(1)), 5, "2.13"),
        ("f32", lambda g: tfl.Div(g(1, 1, 1, 1, 2), g(1)), 2, "2.3"),
        ("f32", lambda g: tfl.BroadcastTo(g(1), ints(2)), 2, "2.5"),
        ("bool", lambda g: tfl.Transpose(g(*[1] * 6), ints(*range(6))), 6, "2.12"),
        ("i32", lambda g: tfl.Split(const(0), g(2), 2), 3, "1.14"),
        ("f32", lambda g: tfl.Cast.to(g(1), I8), 3, "2.8"),
        ("f32", lambda g: tfl.Quantize.to(g(1), Quantized(I16, 0.5)), 2, "1.15"),
        ("f16", lambda g: tfl.Dequantize(g(1)), 3, "1.15"),
    ],
)
def test_the_lowest_version_that_has_all_that_is_used(element, build, version, release):
    op = build(Graph(ELEMENTS[element]))
    assert (op.version(), op.kernel.releases[op.version() - 1]) == (version, release)


def test_every_version_that_can_be_asked_for_has_a_release():
    for cls, (build, *_) in CASES.items():
        assert max(build(Graph(F32)).features(), default=1) <= len(cls.kernel.releases), cls
