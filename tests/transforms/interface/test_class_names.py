"""TFLite metadata, read with the stock FlatBuffers and zip readers by the schema's slot numbers."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from flatbuffers.table import Table

import tensorkiln
from support import commands
from support.image_models import NORMALIZED, answer, call, classifier, normalized, photos, saved
from support.tflite_files import add_buffer, make, metadata, pack, unpack
from tensorkiln.errors import DataError, TensorkilnWarning, UsageError

NAMES = ["tench", "great white shark", "café, au lait", "3", "ox"]
LABELS = "".join(f"{name}\n" for name in NAMES).encode()
GRAPHS, AUTHOR, INPUTS, OUTPUTS, DIMENSIONS, CONTENT, UNITS, FILES = 3, 4, 2, 3, 2, 3, 4, 6


class Node(Table):
    def at(self, slot):
        offset = self.Offset(4 + 2 * slot)
        assert offset, f"slot {slot} is absent"
        return offset

    def byte(self, slot):
        return self.Bytes[self.Pos + self.at(slot)]

    def text(self, slot):
        return self.String(self.Pos + self.at(slot)).decode()

    def table(self, slot):
        return Node(self.Bytes, self.Indirect(self.Pos + self.at(slot)))

    def places(self, slot):
        start = self.Vector(self.at(slot))
        return range(start, start + 4 * self.VectorLen(self.at(slot)), 4)

    def tables(self, slot):
        return [Node(self.Bytes, self.Indirect(x)) for x in self.places(slot)]

    def floats(self, slot):
        return [self.Get(flatbuffers.number_types.Float32Flags, x) for x in self.places(slot)]


def root(data):
    content = bytes(metadata(unpack(data))["TFLITE_METADATA"])
    assert content[4:8] == b"M001"
    return Node(content, int.from_bytes(content[:4], "little"))


def labels(data, graph=0):
    (output,) = root(data).tables(GRAPHS)[graph].tables(OUTPUTS)
    (entry,) = output.tables(FILES)
    assert entry.byte(2) == 2  # TENSOR_AXIS_LABELS
    return zipfile.ZipFile(io.BytesIO(data)).read(entry.text(0))


def image(data):
    return root(data).tables(GRAPHS)[0].tables(INPUTS)[0]


def normalization(data):
    (unit,) = image(data).tables(UNITS)
    assert unit.byte(0) == 1  # NormalizationOptions
    return unit.table(1).floats(0), unit.table(1).floats(1)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(classifier(), tmp_path_factory.mktemp("models") / "classifier.pt2")


@pytest.mark.parametrize("options", [{}, {"quantize": "int8", "calibration": photos()}])
def test_a_float_input_states_its_normalization(source, options):
    options = {"channels_last": True, "image_mean": 10, "image_std": 2, **options}
    data = tensorkiln.convert(source, class_names=NAMES, strip=True, **options).to_bytes()
    assert (labels(data), normalization(data)) == (LABELS, ([10], [2]))
    content = image(data).table(CONTENT)
    assert (content.byte(0), content.table(1).byte(0)) == (2, 1)  # ImageProperties, RGB


def test_a_typed_file_gives_the_same_bytes(source, tmp_path):
    typed = tmp_path / "names.txt"
    typed.write_text(" \r\n".join(NAMES) + "\r\n\r\n  \r\n", "utf-8-sig", newline="")
    arguments = "convert", source, "--pixels", "--class-names", typed, "-o"
    commands.succeed(*arguments, out := tmp_path / "out.tflite")
    assert out.read_bytes() == tensorkiln.convert(source, pixels=True, class_names=NAMES).to_bytes()
    assert labels(out.read_bytes()) == LABELS
    before = typed.read_bytes()
    assert commands.tensorkiln(*arguments, typed).status
    assert typed.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"a\nb\nc\nd\n", UsageError, r"4 names, but .* \[1,5\]"),
        (b"a\n\nc\nd\ne\n", DataError, "line 2 is blank"),
        (b"", DataError, "line 1 is blank"),
        (LABELS.decode().encode("utf-16"), DataError, "not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused(source, tmp_path, content, error, message):
    (tmp_path / "names.txt").write_bytes(content)
    with pytest.raises(error, match=message):
        tensorkiln.convert(source, pixels=True, class_names=tmp_path / "names.txt")


def test_other_formats_refuse_class_names(source):
    with pytest.raises(UsageError, match=r"--class-names is for \.tflite"):
        tensorkiln.convert(source, to="stablehlo", class_names=NAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_std": 255}, "needs NHWC"),
        ({"channels_last": True, **NORMALIZED}, "each channel differently"),
        ({"channels_last": True}, "from 0 to 255 as they are"),
    ],
)
def test_what_mediapipe_would_refuse_is_a_warning(source, options, message):
    with pytest.warns(TensorkilnWarning, match=message):
        tensorkiln.convert(source, class_names=NAMES, **options)


def foreign_metadata():
    """An author, and an NCHW input with named dimensions, a mean of 100 and a std of 50."""
    builder = flatbuffers.Builder()

    def table(slots, union=None):
        builder.StartObject(8)
        for slot, offset in slots.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint8Slot(0, union or 0, 0)
        return builder.EndObject()

    def vector(*offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    mean, std = (builder.CreateNumpyVector(np.float32([x])) for x in (100, 50))
    units = vector(table({1: table({0: mean, 1: std})}, union=1))
    tensor = table({DIMENSIONS: vector(*map(builder.CreateString, "NCHW")), UNITS: units})
    graph = table({INPUTS: vector(tensor), OUTPUTS: vector(table({}))})
    builder.Finish(table({GRAPHS: vector(graph), AUTHOR: builder.CreateString("a lab")}), b"M001")
    return bytes(builder.Output())


def test_a_source_s_metadata_follows_the_new_interface(source, tmp_path):
    model = unpack(tensorkiln.convert(source).to_bytes())
    add_buffer(model, foreign_metadata())
    model.metadata.append(make("Metadata", name="TFLITE_METADATA", buffer=len(model.buffers) - 1))
    (path := tmp_path / "own.tflite").write_bytes(pack(model))

    data = tensorkiln.convert(path, pixels=True, class_names=NAMES).to_bytes()
    assert (root(data).text(AUTHOR), normalization(data)) == ("a lab", ([0], [1]))
    names = [image(data).String(x) for x in image(data).places(DIMENSIONS)]
    assert names == [b"N", b"H", b"W", b"C"]
    right = answer(classifier(), normalized(photos(1), 100, 50))
    np.testing.assert_allclose(call(data, photos(1)), right, atol=1e-5)

    (first := tmp_path / "first.tflite").write_bytes(data)
    tensorkiln.convert(first, class_names=list("abcde")).save(second := tmp_path / "second.tflite")
    assert zipfile.ZipFile(second).namelist() == ["labels.txt"]
    both = tensorkiln.convert([source, first, second]).to_bytes()
    assert (labels(both, 1), labels(both, 2)) == (LABELS, b"a\nb\nc\nd\ne\n")
    assert root(both).text(AUTHOR) == "a lab"
