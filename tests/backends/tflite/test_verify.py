import pytest

import tensorkiln
from support.nn_graphs import module_of, normal
from tensorkiln.text import print_module


@pytest.mark.parametrize("precision", ["dynamic", "weight-only-int4"])
def test_the_text_of_a_hybrid_model_converts_to_the_same_file(precision, tmp_path):
    source, recipe, text = (tmp_path / name for name in ("float.mlir", "r.toml", "hybrid.mlir"))
    source.write_text(print_module(module_of(lambda x: x @ normal(128, 64), normal(2, 128))))
    recipe.write_text(f'version = 1\ndefault = "{precision}"\n')
    tensorkiln.convert(source, recipe=recipe, to="mlir").save(text)
    direct = tensorkiln.convert(source, recipe=recipe, strip=True)
    assert tensorkiln.convert(text, strip=True).to_bytes() == direct.to_bytes()
