import pytest
import tensorflow as tf

from support.oracle import check, sample

SIZES = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 2, "f": 3, "g": 1}


def operands_of(equation):
    terms = equation.partition("->")[0].replace("...", "ab").split(",")
    return [sample(*map(SIZES.get, term), seed=seed) for seed, term in enumerate(terms)]


def einsum(equation):
    return lambda *x: tf.raw_ops.Einsum(inputs=x, equation=equation)


def counted(module, name):
    return sum(op.name == name for op in module.walk())


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize(
    "equation",
    [
        *("ab->ba", "abc->b", "aa->", "aba->ab", "a->aa", "ab->aba", "...cd->...dc"),
        *("a,a->", "a,b->ab", "ab,b->a", "b,ab->a", "ab,ab->ab", ",ab->ba", "abc,d->a"),
        *("ab,cb->ca", "abc,cde->abde", "abcd,cde->abe", "aecd,abcd->acbe", "acbe,aecd->abcd"),
        *("...c,cd->...d", "...cd,...de->...ce", "aab,bcc->ac", "agb,gbc->cag"),
        *("abefc,abefcd->fabed", "abcdef,fg->abcdeg"),
    ],
)
def test_equations(equation, shapes):
    check(einsum(equation), *operands_of(equation), shapes=shapes)


def test_ellipses_broadcast():
    check(einsum("...cd,...de->...ce"), sample(2, 1, 4, 5), sample(3, 5, 2))


@pytest.mark.parametrize("equation", ["abc,cde->abde", "cde,abc->abde"])
def test_a_projection_is_one_layer(equation):
    weights, x = sample(4, 5, 2), sample(2, 3, 4)
    order = 1 if equation.startswith("abc") else -1
    module = check(lambda x: einsum(equation)(*[x, weights][::order]), x, shapes=[[None, None, 4]])
    assert (counted(module, "tfl.fully_connected"), counted(module, "tfl.transpose")) == (1, 0)


def test_attention_scores_need_no_reshape():
    module = check(einsum("aecd,abcd->acbe"), *operands_of("aecd,abcd->"), shapes="dynamic")
    assert [counted(module, f"tfl.{x}") for x in ("batch_matmul", "transpose", "reshape")] == [
        1,
        2,
        0,
    ]
