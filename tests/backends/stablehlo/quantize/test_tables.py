import jax.numpy as jnp
import numpy as np
import pytest

import tensorkiln
from support.jax_programs import exported, floats, ints
from support.xla import run_on_xla


@pytest.mark.parametrize("shapes", [None, ["b"]], ids=["static", "dynamic"])
@pytest.mark.parametrize("axis", [0, 1])
def test_one_large_row_does_not_coarsen_a_table(tmp_path, axis, shapes):
    rows = floats(100, 20) * np.float32([1, 1000, 0, *[1] * 97])[:, None]
    table, ids = np.moveaxis(rows, 0, axis), ints(99, 0, 2, 7)
    program = exported(lambda i: jnp.take(table, i, axis, mode="clip"), ids, shapes=shapes)
    (path := tmp_path / "table.mlir").write_text(program.mlir_module())
    result = tensorkiln.convert(path, to="stablehlo", quantize="weight-only")
    assert result.report["quantization"]["weights"] == {"int8": 2000}
    np.testing.assert_allclose(
        run_on_xla(result.to_bytes(), ids)[0], table.take(ids, axis), 0, 0.02
    )
