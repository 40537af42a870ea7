import pytest

from tensorkiln.errors import DataError
from tensorkiln.quantize.recipe import Recipe


def test_the_last_match_wins_and_a_name_is_its_own_pattern():
    recipe = Recipe("int8", {"block*": "int4", "block1/*": "float16", "x[0]": "float32"})
    names = "block0/conv", "block1/conv", "x[0]", "head"
    assert [recipe.of(name).name for name in names] == ["int4", "float16", "float32", "int8"]


def test_any_name_survives_the_file(tmp_path):
    layers = {'a "b"\\\n\x7f😀': "int4", "c.d": "int8"}
    (path := tmp_path / "r.toml").write_text(Recipe("int8", layers).to_toml(), "utf-8")
    assert Recipe.read(path).layers == layers


@pytest.mark.parametrize(
    "text, complaint",
    [
        ('version = 1\ndefault = "int8"\nlayer = 1', "unknown key 'layer'"),
        ('default = "int8"', "has no version"),
        ('version = 2\ndefault = "int8"', "is of version 2"),
        ("version = 1", "has no default"),
        ('version = 1\ndefault = "int7"', "'int7' is not a precision"),
        ('version = 1\ndefault = "int8"\n[layers]\na.b = "int4"', "is not a precision"),
        ('version = 1\ndefault = "int8"\nlayers = 3', "must be a table"),
        ("version = ", "not a TOML file"),
    ],
)
def test_a_bad_file(tmp_path, text, complaint):
    (path := tmp_path / "r.toml").write_text(text)
    with pytest.raises(DataError, match=f"r.toml.*{complaint}"):
        Recipe.read(path)


def test_a_pattern_that_matches_nothing():
    with pytest.raises(DataError, match="'dens_1' matches no layer; the nearest are 'dense_1'"):
        Recipe("int8", {"conv*": "int4", "dens_1": "int4"}).check_against(["conv_0", "dense_1"])
