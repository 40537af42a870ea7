"""Containers: other packings of a good file, and files that are damaged or hostile."""

import copy
import json
import random
import shutil
import zipfile

import h5py
import numpy as np
import pytest

from support.keras_models import KERAS, Toolkit, each_format, edited, randomize, sample_for, saved
from support.mutation import mutate_entry
from tensorkiln.errors import ModelError, TensorkilnError
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.keras import import_keras


@pytest.fixture(scope="module")
def model():
    t = Toolkit(3)
    return randomize(t.keras.Sequential([t.vector, t.Dense(3, name="dense")], name="net"))


@pytest.fixture(scope="module")
def originals(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for suffix in ("keras", "h5", "weights.h5"):
        (model.save_weights if "." in suffix else lambda p: saved(model, p))(folder / f"m.{suffix}")
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "copies")


def refusal(path):
    with pytest.raises(ModelError) as raised:
        import_keras(path)
    assert str(raised.value).startswith(f"{path}: ")
    return str(raised.value)


def repacked(path, change=lambda members: None, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def unzipped(folder):
    shutil.unpack_archive(folder / "m.keras", folder / "unzipped", "zip")
    return folder / "unzipped"


def with_kernel(folder, replace):
    """The .h5 file, after `replace(group, name, array)` has stored its kernel anew."""
    with h5py.File(folder / "m.h5", "r+") as file:
        group = file["model_weights/dense"]
        name = group.attrs["weight_names"][0]
        array = group.pop(name)[()]
        replace(group, name, array)
    return folder / "m.h5"


def as_keras_2_13_on_windows(folder):
    with h5py.File(unzipped(folder) / "model.weights.h5", "r+") as file:
        file.move("layers/dense", "_layer_checkpoint_dependencies\\dense")
    return folder / "unzipped"


PACKINGS = {
    "deflated": lambda folder: repacked(folder / "m.keras", method=zipfile.ZIP_DEFLATED),
    "folder": unzipped,
    "older paths": as_keras_2_13_on_windows,
    "compressed": lambda folder: with_kernel(
        folder, lambda group, name, x: group.create_dataset(name, data=x, compression="gzip")
    ),
    "big-endian": lambda folder: with_kernel(
        folder, lambda group, name, x: group.create_dataset(name, data=x.astype(">f4"))
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_other_packings_give_the_same_model(packing, model, folder):
    got = Evaluator(import_keras(PACKINGS[packing](folder)))({"vector": sample_for("vector")})
    np.testing.assert_allclose(got["dense"], model(sample_for("vector")), atol=1e-6)


def test_weights_alone_are_refused(folder):
    assert "weights but no architecture" in refusal(folder / "m.weights.h5")
    path = repacked(folder / "m.keras", lambda members: members.pop("config.json"))
    assert "weights but no architecture" in refusal(path)


@each_format
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.95])
def test_truncated_files(suffix, kept, folder):
    path = folder / f"m.{suffix}"
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    assert "Copy or save the model again" in refusal(path)


def test_a_flipped_bit_in_a_mapped_weight_is_noticed(model, folder):
    content = bytearray((folder / "m.keras").read_bytes())
    content[content.index(model.get_weights()[0].tobytes())] ^= 1
    (folder / "m.keras").write_bytes(content)
    assert "fails its checksum" in refusal(folder / "m.keras")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", b"{", "configuration is damaged"),
        ("config.json", b"[" * 100_000, "configuration is damaged"),
        ("config.json", b'{"a": 1}', "does not describe a Keras model"),
        ("metadata.json", b"[]", "does not give the version"),
        ("metadata.json", b'{"keras_version": "4.0.0"}', "saved by Keras 4.0.0"),
        ("model.weights.h5", b"nothing", "HDF5 data is damaged"),
    ],
    ids=lambda value: value[:20],
)
def test_damaged_members(name, content, message, folder):
    assert message in refusal(repacked(folder / "m.keras", lambda all: all.update({name: content})))


def test_a_zip_bomb_is_not_unpacked(folder):
    bomb = {"model.weights.h5": bytes(80 * 2**20)}
    path = repacked(folder / "m.keras", lambda members: members.update(bomb), zipfile.ZIP_DEFLATED)
    assert "claims to unpack" in refusal(path)


def test_a_huge_dataset_without_data_is_not_allocated(folder):
    path = with_kernel(
        folder, lambda group, name, x: group.create_dataset(name, (10**6,) * 2, "f4")
    )
    assert "claims to unpack" in refusal(path)


def external_link(group, name, outside):
    group[name] = h5py.ExternalLink(str(outside), "kernel")


def external_storage(group, name, outside):
    group.create_dataset(name, (4, 3), "f4", external=[(str(outside), 0, 48)])


def virtual_dataset(group, name, outside):
    layout = h5py.VirtualLayout((4, 3), "f4")
    layout[:] = h5py.VirtualSource(str(outside), "kernel", (4, 3))
    group.create_virtual_dataset(name, layout)


@pytest.mark.parametrize("reach", [external_link, external_storage, virtual_dataset])
def test_hdf5_may_not_reach_another_file(reach, folder):
    with h5py.File(folder / "outside.h5", "w") as outside:
        outside["kernel"] = np.ones((4, 3), "f4")
    path = with_kernel(folder, lambda group, name, x: reach(group, name, folder / "outside.h5"))
    assert "could read other files" in refusal(path)


def test_a_folder_may_not_link_outside_itself(folder):
    weights = unzipped(folder) / "model.weights.h5"
    weights.rename(folder / "outside.h5")
    weights.symlink_to(folder / "outside.h5")
    assert "leads out of the folder" in refusal(folder / "unzipped")


def test_weights_must_fit_their_layer(folder):
    path = with_kernel(folder, lambda group, name, x: group.create_dataset(name, data=x.T))
    assert "'dense' (Dense)" in refusal(path)
    assert "kernel has shape [3,4], but [4,3] is needed" in refusal(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"new_option": 2}, "new_option=2 is not supported"),
        ({"use_bias": False}, "needs 1 weights, but the file has 2"),
        ({"activation": "mine"}, "'mine' is a custom function"),
        ({"dtype": {"config": {"mode": "int8", "source_name": "float32"}}}, "quantized by Keras"),
    ],
)
def test_no_option_is_ignored(options, message, folder):
    path = edited(folder / "m.h5", lambda net: net["config"]["layers"][1]["config"].update(options))
    assert message in refusal(path)


def test_a_layer_without_a_class_is_refused(folder):
    path = edited(folder / "m.h5", lambda net: net["config"]["layers"][1].update(class_name=""))
    assert "no class: 'dense'" in refusal(path)


def test_models_may_not_nest_without_end(folder):
    def nest(model):
        for _ in range(100):
            model["config"] = {"layers": [copy.copy(model)]}

    assert "nest deeper than 64" in refusal(edited(folder / "m.h5", nest))


def test_nesting_may_not_double_the_work_without_end(folder, monkeypatch):
    def nest(model):
        layers = model["config"]["layers"]
        for _ in range(40):
            options = {"layer": layers[1], "go_backwards": False, "return_sequences": False}
            layers[1] = {"class_name": "Bidirectional", "config": options}
        options = layers[1]["config"]
        while "layer" in options:
            options = options["layer"]["config"]
        options |= {"go_backwards": False, "return_sequences": False}

    monkeypatch.setattr("tensorkiln.frontends.keras.program.MAX_CALLS", 1000)
    assert "over 1000 layers" in refusal(edited(folder / "m.h5", nest))


@pytest.mark.parametrize("version", KERAS)
def test_a_mutated_configuration_imports_or_is_refused(version, tmp_path, rounds=150):
    t = Toolkit(version)
    image = t.BatchNormalization()(t.Conv2D(4, 2)(t.UpSampling2D()(t.image)))
    steps = t.Bidirectional(t.GRU(2, return_sequences=True))(t.embedded())
    steps = t.MultiHeadAttention(2, 2)(steps, t.Reshape((-1, 4))(t.MaxPooling2D()(image)))
    y = t.keras.Sequential([t.Dense(2, "relu")])(t.Concatenate()([steps[:, 0] * 2, t.vector]))
    path = saved(t.keras.Model(t.inputs, y), tmp_path / "model.keras")
    shutil.unpack_archive(path, tmp_path / "model", "zip")
    text, rng, refused = (tmp_path / "model/config.json").read_text(), random.Random(version), 0
    for _ in range(rounds):
        mutate_entry(config := json.loads(text), rng)
        (tmp_path / "model/config.json").write_text(json.dumps(config))
        try:
            import_keras(tmp_path / "model")
        except TensorkilnError:
            refused += 1
    assert 0 < refused < rounds
