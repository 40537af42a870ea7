import pytest

from tensorkiln.report.layout import short_name


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("model/dense/Relu;model/dense/BiasAdd", "model/dense/Relu"),
        (
            "StatefulPartitionedCall/functional_1/encoder_layer_11/attention/query/MatMul",
            ".../encoder_layer_11/attention/query/MatMul",
        ),
        ("x" * 60 + ".7", "..." + "x" * 43 + ".7"),
    ],
)
def test_a_long_name_keeps_its_end(name, shown):
    assert short_name(name) == shown
