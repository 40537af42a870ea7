"""Files and models that do not convert, each refused with its cause."""

import json
import random
import zipfile

import pytest
import torch
from torch import nn

import tensorkiln
from support.mutation import mutate_entry
from support.pytorch import FORMS, assert_same, module_of, on_litert, saved
from tensorkiln.errors import ModelError
from tensorkiln.frontends import import_model
from tensorkiln.frontends.torch.symbols import evaluate

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
IMAGE = torch.ones(2, 3, 6, 6)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten()
    path, shapes = tmp_path_factory.mktemp("good") / "m.pt2", [{0: torch.export.Dim("batch")}]
    return saved(nn.Sequential(*layers).eval(), [IMAGE], path, dynamic_shapes=shapes)


def rewritten(source, path, name=None, change=None, compression=zipfile.ZIP_STORED):
    """Copies the archive, with `change` applied to the JSON of one member."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", compression) as new:
        for member in sorted(old.namelist()):
            data = old.read(member)
            if member.partition("/")[2] == name:
                change(entry := json.loads(data))
                data = json.dumps(entry)
            new.writestr(member, data)
    return path


def refusal(path):
    with pytest.raises(ModelError) as caught:
        tensorkiln.convert(path)
    return str(caught.value)


def test_a_file_that_was_zipped_again_still_converts(good, tmp_path):
    path = rewritten(good, tmp_path / "other.zip", compression=zipfile.ZIP_DEFLATED)
    assert tensorkiln.convert(path).to_bytes() == tensorkiln.convert(good).to_bytes()


def test_pickles_are_refused_with_the_lines_that_export(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "state.pth")
    with pytest.warns(DeprecationWarning):
        torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "script.pt")
    for path in tmp_path.iterdir():
        assert 'torch.export.save(program, "model.pt2")' in refusal(path)


def test_truncated_and_damaged_files_are_refused(good, tmp_path):
    data, path = good.read_bytes(), tmp_path / "bad.pt2"
    for size in (200, len(data) // 2, len(data) - 30):
        path.write_bytes(data[:size])
        assert "truncated or damaged" in refusal(path)
    with zipfile.ZipFile(good) as archive:
        place = data.index(archive.read("m/data/weights/weight_0"))
    path.write_bytes(data[:place] + b"flip" + data[place + 4 :])
    assert "weight_0 is damaged" in refusal(path)


def first_weight(**changes):
    def change(entry):
        weight = entry["config"]["0.weight"]
        for key, value in changes.items():
            (weight if key in weight else weight["tensor_meta"])[key] = value

    return WEIGHTS, change


def ints(*numbers):
    return [{"as_int": n} for n in numbers]


def cyclic(program):
    nodes = program["graph_module"]["graph"]["nodes"]
    nodes[0]["inputs"][0]["arg"] = nodes[-1]["outputs"][0]


def unknown_argument(program):
    node = program["graph_module"]["graph"]["nodes"][0]
    node["inputs"].append({"name": "novel", "arg": {"as_int": 1}})


@pytest.mark.parametrize(
    "change, cause",
    [
        (first_weight(use_pickle=True), "pickle, which is never loaded"),
        (first_weight(sizes=ints(400, 3, 3, 3)), "lacks the data of '0.weight'"),
        (first_weight(strides=ints(-27, 9, 3, 1)), "lacks the data of '0.weight'"),
        (first_weight(sizes=ints(*[2**12] * 4), strides=ints(0, 0, 0, 0)), "repeats its data"),
        (first_weight(path_name="../../weight_0"), "it lacks 'data/weights/../../weight_0'"),
        ((GRAPH, cyclic), "which nothing before it defines"),
        ((GRAPH, unknown_argument), "aten.conv2d (with the argument novel), in '0'"),
        ((GRAPH, lambda x: x["schema_version"].update(major=9)), "its schema has version 9"),
    ],
)
def test_a_false_claim_is_refused(good, tmp_path, change, cause):
    assert cause in refusal(rewritten(good, tmp_path / "bad.pt2", *change))


def test_a_zip_bomb_is_refused(good, tmp_path):
    path = rewritten(good, tmp_path / "bomb.pt2")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/extra", bytes(1 << 24))
    assert "times the size of the file" in refusal(path)


def test_any_damage_to_the_json_is_a_model_error(good, tmp_path):
    rng, refused = random.Random(0), 0
    for name in [GRAPH, GRAPH, WEIGHTS] * 100:
        path = rewritten(good, tmp_path / "bad.pt2", name, lambda x: mutate_entry(x, rng))
        try:
            import_model(path)
        except ModelError:
            refused += 1
        path.unlink()  # It may still be mapped.
    assert refused > 50


def test_sizes_are_parsed_and_never_run():
    text = "Add(FloorDiv(Add(Symbol('s0', positive=True), Integer(-1)), Integer(2)), Integer(1))"
    assert evaluate(text, {"s0": 8}) == 4
    for text in ("print(1)", "(1).real", "Integer(" * 999, "Pow(Integer(9), Integer(99))"):
        with pytest.raises(ValueError, match="the size"):
            evaluate(text, {})


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout()], ids=str)
def test_training_mode_is_refused(layer, form, tmp_path):
    message = refusal(saved(nn.Sequential(nn.ReLU(), layer), [IMAGE], tmp_path / "m.pt2", form))
    assert "training mode" in message and "in '1'" in message and "model.eval()" in message


@torch.library.custom_op("example::shifted", mutates_args=())
def shifted(x: torch.Tensor, by: float, rest: list[torch.Tensor]) -> torch.Tensor:
    return x + by + sum(rest)


shifted.register_fake(lambda x, by, rest: torch.empty_like(x))


def test_unsupported_ops_are_listed_at_once_with_their_modules(tmp_path):
    first, second = module_of(lambda x: shifted(x, 1.0, [x])), module_of(torch.special.bessel_j0)
    model = nn.Sequential(first, nn.ReLU(), nn.Sequential(module_of(lambda x: second.forward(x))))
    message = refusal(saved(model, [IMAGE], tmp_path / "m.pt2"))
    assert "example.shifted, in '0'\n  aten.special_bessel_j0, in '2.0'" in message


def test_a_composite_defines_a_missing_op(tmp_path):
    model, x = module_of(lambda x: shifted(x, 2.5, [x.sin(), x]).relu()), torch.randn(4)
    path, plugin = saved(model, [x], tmp_path / "m.pt2"), tmp_path / "plugin.py"
    source = "from tensorkiln import composite\n@composite('example.shifted')\n"
    plugin.write_text(source + "def shifted(x, *rest, by): return x + by + rest[0] + rest[1]")
    assert_same(on_litert(path, plugins=[plugin])({"x": x.numpy()})["output_0"], model(x))
    plugin.write_text(source + "def shifted(x, *rest): return x")
    with pytest.raises(ModelError, match="lacks keyword-only parameters for the attributes by"):
        tensorkiln.convert(path, plugins=[plugin])
