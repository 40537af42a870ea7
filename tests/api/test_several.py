"""Several models in one call."""

import numpy as np
import pytest
import torch
from torch import nn

import tensorkiln
from support import commands
from support.image_models import (
    NORMALIZED,
    Lambda,
    answer,
    call,
    classifier,
    normalized,
    photos,
    saved,
    segmenter,
)
from support.tflite_files import interpreter, unpack
from tensorkiln.errors import UsageError, VerificationError
from tensorkiln.transforms.interface import linking

SAMPLES = normalized(photos())


class Counter(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("total", torch.full((2,), start))

    def forward(self, x):
        return self.total.add_(x).clone()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    saved(classifier(), folder / "large.pt2")
    saved(classifier(), folder / "small.pt2", (1, 3, 8, 8))
    saved(segmenter(), folder / "masks.pt2")
    for name, start in (("ones", 1.0), ("tens", 10.0)):
        saved(Counter(start), folder / f"{name}.pt2", (2,))
        tensorkiln.convert(folder / f"{name}.pt2").save(folder / f"{name}.tflite")
    np.save(folder / "large.npy", SAMPLES)
    np.save(folder / "small.npy", SAMPLES[..., :8, :8])
    return folder


@pytest.mark.parametrize("mode", [None, "float16", "dynamic", "int8", "int4"])
def test_equal_weights_are_stored_once(folder, tmp_path, mode):
    def convert(*names):
        flags = [f"--calibration={name}={folder / name}.npy" for name in names]
        flags = flags if len(names) > 1 else ["--calibration", folder / "large.npy"]
        flags += ["--quantize", mode, "--min-snr=0"] if mode else []
        models, out = [folder / f"{name}.pt2" for name in names], tmp_path / f"{len(names)}.tflite"
        assert "unverified" not in commands.succeed("convert", *models, *flags, "-o", out)
        return out.read_bytes()

    data = convert("large", "small")
    tolerance = 0.03 if mode else 1e-5
    for key, x in (("large", SAMPLES[:1]), ("small", SAMPLES[:1, :, :8, :8])):
        np.testing.assert_allclose(call(data, x, key), answer(classifier(), x), atol=tolerance)
    kernels = [x for x in unpack(data).buffers if x.data is not None and x.data.size >= 32 * 32 * 4]
    assert len(kernels) == 1


def test_formats_mix(folder, tmp_path):
    import keras

    quantized = tensorkiln.convert(folder / "masks.pt2", quantize="int8", calibration=SAMPLES)
    quantized.save(tmp_path / "int8.tflite")
    tensorkiln.convert(folder / "large.pt2", to="stablehlo").save(tmp_path / "xla.mlir")
    pool = keras.Sequential([keras.Input((12, 16, 3)), keras.layers.MaxPooling2D((12, 16))])
    pool.export(tmp_path / "pool.v2", verbose=False)
    paths = [folder / "large.pt2", *(tmp_path / x for x in ("int8.tflite", "xla.mlir", "pool.v2"))]
    result = tensorkiln.convert(paths, pixels=True, **NORMALIZED)
    assert not result.report["verification"]["unchecked"]
    rights = dict.fromkeys(("large", "xla"), answer(classifier(), SAMPLES[:1]))
    rights |= {"int8": answer(segmenter(), SAMPLES[:1]), "pool.v2": SAMPLES[0].max((1, 2))}
    assert interpreter(result.to_bytes()).get_signature_list().keys() == rights.keys()
    for key, right in rights.items():
        got = call(result.to_bytes(), photos()[:1], key).reshape(right.shape)
        np.testing.assert_allclose(got, right, atol=0.04 if key == "int8" else 1e-5)


@pytest.mark.parametrize("suffixes", [("pt2", "pt2"), ("tflite", "pt2"), ("tflite", "tflite")])
def test_each_model_has_its_own_state(folder, suffixes):
    paths = [folder / f"{name}.{suffix}" for name, suffix in zip(("ones", "tens"), suffixes)]
    engine = interpreter(tensorkiln.convert(paths).to_bytes())
    calls = [engine.get_signature_runner(key) for key in ("ones", "tens", "ones", "tens")]
    totals = [next(iter(each(x=np.ones(2, "f4")).values()))[0] for each in calls]
    assert totals == [2, 11, 3, 12]


def test_verification_sees_shared_state(folder, monkeypatch):
    def rename_all_but_state(module, taken, rename=linking._rename):
        handles = {op: op.shared_name for op in module.walk() if op.name == "tfl.var_handle"}
        rename(module, taken)
        for op, name in handles.items():
            op.attributes["shared_name"] = name

    monkeypatch.setattr(linking, "_rename", rename_all_but_state)
    with pytest.raises(VerificationError):
        tensorkiln.convert([folder / "ones.tflite", folder / "tens.tflite"])


def test_an_input_is_fixed_in_all_models_or_in_one(tmp_path):
    sizes = {"x": {0: torch.export.Dim.DYNAMIC}}
    paths = [tmp_path / "a.pt2", tmp_path / "b.pt2"]
    for path in paths:
        saved(Lambda(torch.sin), path, (2, 3), dynamic_shapes=sizes)

    def batches(inputs):
        engine = interpreter(tensorkiln.convert(paths, inputs=inputs).to_bytes())
        details = (engine.get_signature_runner(key).get_input_details() for key in "ab")
        return [each["x"]["shape_signature"][0] for each in details]

    assert batches({"x": (4, 3)}) == [4, 4]
    assert batches({"b/x": (5, 3)}) == [-1, 5]


@pytest.mark.parametrize("to", ["stablehlo", "saved-model"])
def test_other_formats_take_several(folder, tmp_path, to):
    models = {"one": folder / "large.pt2", "two": folder / "masks.pt2"}
    tensorkiln.convert(models, to=to).save(tmp_path / "out")
    again = tensorkiln.convert(tmp_path / "out").to_bytes()
    for key, model in (("one", classifier()), ("two", segmenter())):
        right = answer(model, SAMPLES[:1])
        np.testing.assert_allclose(call(again, SAMPLES[:1], key), right, atol=1e-5)


def test_refusals(folder):
    with pytest.raises(UsageError, match="would both be the signature 'ones'"):
        tensorkiln.convert([folder / "ones.pt2", folder / "ones.tflite"])
    paths = [folder / "ones.pt2", folder / "tens.tflite"]
    with pytest.raises(UsageError, match="give data for each"):
        tensorkiln.convert(paths, calibration={"ones": folder / "large.npy"})
    before = paths[1].read_bytes()
    assert commands.tensorkiln("convert", *paths, "-o", paths[1]).status
    with pytest.raises(UsageError):
        tensorkiln.convert([*map(str, paths)]).save(paths[1])
    assert paths[1].read_bytes() == before
