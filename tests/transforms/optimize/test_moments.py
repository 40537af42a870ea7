from support.rules import RELU, RELU6, family_test, fires, stays, t, w
from tensorkiln.transforms.optimize import moments

CORRECTION, CLAMP = "drop_variance_correction", "drop_clamp_of_variance"
CENTER, SCALE = "center_before_scaling", "scale_after_normalizing"
RSQRT = "multiply_by_rsqrt"
VARIANCE = "mean squared_difference mean"
NORMALIZED = f"{VARIANCE} add rsqrt sub mul"


def mean(x, axes=(-1,)):
    return t.Mean(x, list(axes), True)


def corrected(d, axes=(-1,), **options):
    return t.Sub(mean(t.Square(d)), t.Square(mean(d, axes)), **options)


def centered(x, axes=(-1,)):
    return t.Sub(x, mean(x, axes))


def root(x, axes=(-1,)):
    return t.Rsqrt(t.Add(mean(t.SquaredDifference(x, mean(x, axes)), axes), 1e-3))


def by_root(x, epsilon):
    return t.Div(x, t.Sqrt(t.Add(mean(t.Square(x)), epsilon)))


def norm(offset):
    """`offset` gives what is added to x·s, from the mean and s."""

    def graph(x):
        scale = t.Mul(root(x), w(4))
        return t.Add(t.Mul(x, scale), offset(mean(x), scale))

    return graph


def with_beta(m, s):
    return t.Sub(w(1, 4), t.Mul(m, s))


def attention(x):
    normalized = norm(with_beta)(x)
    return [t.FullyConnected(normalized, w(units, 4)) for units in (2, 3)]


test_rules = family_test(
    moments,
    fires(CORRECTION, "?x4", lambda x: t.Relu(corrected(centered(x))), VARIANCE),
    fires(
        CORRECTION,
        "?x4",
        lambda x: corrected(centered(x), fused_activation_function=RELU),
        VARIANCE,
    ),
    stays(CORRECTION, "3x4", lambda x: corrected(centered(x), fused_activation_function=RELU6)),
    stays(CORRECTION, "3x4", corrected),
    stays(CORRECTION, "3x4", lambda x: corrected(centered(x, [0]))),
    stays(CORRECTION, "3x4", lambda x: corrected(centered(x), [0])),
    stays(CORRECTION, "3x4 3x4", lambda x, y: corrected(t.Sub(x, mean(y)))),
    fires(CLAMP, "3x4", lambda x: t.Maximum(mean(t.Mul(x, x)), 0.0), "mul mean"),
    stays(CLAMP, "3x4", lambda x: t.Maximum(mean(t.Square(x)), 0.5)),
    stays(CLAMP, "3x4", lambda x: t.Relu6(mean(t.Square(x)))),
    stays(CLAMP, "3x4", lambda x: t.Relu(mean(x))),
    fires(CENTER, "?x?x4", norm(with_beta), f"{NORMALIZED} mul add"),
    fires(CENTER, "?x4", norm(lambda m, s: t.Mul(t.Neg(m), s)), f"{NORMALIZED} mul"),
    fires(CENTER, "3x4", norm(lambda m, s: t.Sub(2.0, t.Mul(s, m))), f"{NORMALIZED} mul add"),
    fires(CENTER, "?x4", attention, f"{NORMALIZED} fully_connected fully_connected"),
    stays(CENTER, "3x4", norm(lambda m, s: t.Add(w(4), t.Mul(m, s)))),
    stays(CENTER, "3x4", norm(lambda m, s: t.Sub(w(4), t.Mul(m, t.Abs(s))))),
    stays(CENTER, "3x4", lambda x: t.Add(*(t.Mul(centered(y), root(y)) for y in (x, t.Sin(x))))),
    fires(RSQRT, "?x4", lambda x: by_root(x, 1e-6), "square mean add rsqrt mul"),
    stays(RSQRT, "3x4", lambda x: by_root(x, 0.0)),
    stays(RSQRT, "3x4", lambda x: t.Floor(by_root(x, 1e-6))),
    fires(
        SCALE,
        "?x4",
        lambda x: t.FullyConnected(t.Mul(centered(x), t.Mul(root(x), w(4))), w(2, 4)),
        f"{NORMALIZED} fully_connected",
    ),
    stays(SCALE, "2x3x4", lambda x: t.Mul(x, t.Mul(root(x, [1]), w(4)))),
)
