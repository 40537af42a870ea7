"""Samples and labels in the forms that users keep them in."""

import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import tensorkiln as kiln
from support.quantization import model
from support.rules import t, w
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.errors import DataError, UsageError
from tensorkiln.formats.labels import class_numbers, read_labels
from tensorkiln.formats.samples import Preprocessing, Samples, Slot

FLOAT, INT = np.dtype("f4"), np.dtype("i8")


def read(data, shape, dtype=FLOAT):
    return [x["x"].tolist() for x in Samples(data, {"x": Slot(shape, dtype)})]


@pytest.fixture
def file(tmp_path):
    def write(text, name="data.csv"):
        (path := tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
        return path

    return write


@pytest.fixture
def saved(tmp_path):
    def save(types, graph):
        (path := tmp_path / "m.tflite").write_bytes(export_tflite(model(types, graph)).to_bytes())
        return path

    return save


@pytest.fixture
def colours(tmp_path, saved):
    """A model that gives the strongest of red, green and blue, and a folder for each."""
    for name, colour in {"10": "red", "2": "green", "Blue": "blue"}.items():
        (tmp_path / "set" / name).mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (3, 3), colour).save(tmp_path / f"set/{name}/{number}.png")
    return saved("1x3x2x2", lambda x: t.Mean(x, [2, 3])), tmp_path / "set"


def top_1(source, **options):
    return kiln.convert(source, **options).report["evaluation"].get("score")


def test_subfolders_are_classes_in_sorted_order_or_in_that_of_the_class_names(colours):
    source, folder = colours
    assert top_1(source, eval=folder, max_drop=0) == 100
    (folder / "10").rename(folder / "red")
    with pytest.raises(DataError, match="chance"):
        top_1(source, eval=folder)
    assert top_1(source, eval=folder, class_names=["red", "2", "Blue"]) == 100


def test_subfolders_that_are_not_the_models_classes_are_no_labels(colours):
    source, folder = colours
    (folder / "other").mkdir()
    with pytest.warns(UserWarning, match="not used, since it has 4 subfolders, but the model 3"):
        assert top_1(source, eval=folder) is None
    with pytest.raises(DataError, match="4 subfolders"):
        top_1(source, eval=folder, max_drop=1)


def test_a_mean_and_std_for_pixels_from_0_to_1_are_refused(colours):
    with pytest.raises(UsageError, match=r"use --image-mean 123\.675 --image-std 58\.395"):
        top_1(colours[0], eval=colours[1], image_mean=0.485, image_std=0.229)


def test_an_npz_or_a_csv_brings_its_labels(saved, file, tmp_path):
    source, x, y = saved("1x3", t.Tanh), np.eye(3)[np.arange(30) % 3], np.arange(30) % 3
    y[:3] = 1, 2, 0
    np.savez(path := tmp_path / "data.npz", X=x, y=y)
    assert top_1(source, eval=path) == 90
    rows = (f"{a},{b},{c},{['ant', 'bee', 'cat'][n]}" for (a, b, c), n in zip(x, y))
    assert top_1(source, eval=file("\n".join(["a,b,c,species", *rows]))) == 90


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1",
        "label\n2\n0\n1",
        "digit\n2\n0\n1",
        "sea lion\ncat\ndog",
        "Class\nsea lion\ncat\ndog",
        ",0\n0,2\n1,0\n2,1",
        "id;Label\n7;2\n8;0\n9;1",
        'Test set\n\nfile,label\n"a,1.png",sea lion\nb.png,cat\nc.png,dog',
    ],
)
def test_labels_as_names_or_under_a_header(file, text):
    assert class_numbers(read_labels(file(text)), (), 3).tolist() == [2, 0, 1]


def test_a_name_is_one_class_however_its_accents_are_spelled():
    assert class_numbers(np.array(["cafe\u0301"]), ["tea", "caf\u00e9"], 2).tolist() == [1]


def test_labels_follow_the_files_that_they_name(file):
    files = [Path("set/x/a.png"), Path("set/y/a.png"), Path("set/y/b.png")]
    path = file("image,label\ny/b.png,2\nx/a.png,0\ny/a.png,1")
    assert read_labels(path, files).tolist() == [0, 1, 2]
    assert read_labels(file("id,breed\nb,1\na,0\nc,2"), files[1:]).tolist() == [0, 1]
    with pytest.raises(DataError, match=r"no row for set.y.b\.png"):
        read_labels(file("a.png,0\nc.png,1"), files[1:])


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("label", "holds no labels"),
        ("1\n#N/A\n2", "line 2, column 1: '#N/A' is not a plain number"),
        ("cat\ndog", r"name 2 classes \(cat, dog\), but the model has 3"),
        ("a.png,cat\nb.png,dog", "a header must name one 'label'"),
    ],
)
def test_doubtful_labels_are_refused(file, text, complaint):
    with pytest.raises(DataError, match=complaint):
        class_numbers(read_labels(file(text)), (), 3)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2,3\n4,5,-6e0\n\n",
        "1.5 2 3\n4 5 -6",
        "# x y z\n1.5\t2\t3\n4\t5\t-6",
        "x,y,z\n1.5, 2, 3\n4, 5, -6",
        "Sensors;;\n;;\na;b;c\n1,5;2;3\n4;5;-6",
        "0,1,2\n1.5,2,3\n4,5,-6",
        ",a,b,c\n0,1.5,2,3\n1,4,5,-6",
        "id,label,x,y,z\n7,1,1.5,2,3\n8,0,4,5,-6",
        "1.5,2,3,ant\n4,5,-6,bee",
        "a,b,c,label,note\n1.5,2,3,0,checked\n4,5,-6,1,new",
    ],
)
def test_csv_rows(file, text):
    assert read(file(text), (None, 3)) == [[[1.5, 2, 3]], [[4, 5, -6]]]


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("1,2,3,0\n4,5,6,1", "line 1 has 4 values for 'x', which takes 3"),
        ("1,2,3\n4,,6", "line 2 has nothing in column 2"),
        ('a,b,c\n1,2,3\n"1,234",2,3', "line 3, column 1: '1,234' is not a plain number"),
        ("a,b,label\n1,2,3", "has 2 values"),
    ],
)
def test_doubtful_csv_rows_are_refused(file, text, complaint):
    with pytest.raises(DataError, match=complaint):
        read(file(text), (1, 3))


def test_csv_columns_go_to_the_inputs_of_their_names(file):
    slots = {"age": Slot((None, 1), FLOAT), "rooms": Slot((None,), INT)}
    (sample,) = Samples(file("rooms,street,age\n3,Elm,1.5"), slots)
    assert (sample["age"].tolist(), sample["rooms"].tolist()) == ([[1.5]], [3])


def test_samples_of_different_lengths(file, tmp_path, saved):
    rows = [w(length, 2).round(2).astype(float) for length in range(1, 13)]
    np.savez(tmp_path / "listed.npz", *rows)
    np.savez(tmp_path / "named.npz", **{f"x/{n}": x for n, x in enumerate(rows)})
    (folder := tmp_path / "set").mkdir()
    for number, row in enumerate(rows):
        np.save(folder / f"{number:02}.npy", row)
    csv = file("\n".join(",".join(map(str, row.flat)) for row in rows))
    for data in (tmp_path / "listed.npz", tmp_path / "named.npz", folder, csv, {"x": rows}):
        assert read(data, (1, None, 2)) == [[row.tolist()] for row in rows]
    source = saved("1x?x2", lambda x: t.FullyConnected(x, w(8, 2)))
    report = kiln.convert(source, quantize="auto", calibration=folder, eval=csv).report
    assert report["quantization"]["outputs"][0]["decibels"] > 20


def test_nhwc_arrays_suit_an_nchw_input():
    images = np.arange(60.0).reshape(1, 4, 5, 3)
    assert read(images, (1, 3, 4, 5)) == [images.transpose(0, 3, 1, 2).tolist()]


@pytest.mark.parametrize("shape", [(1, 12), (None, 12, 1), (1, 1, 12), (12,)])
def test_wav_files_are_scaled_mixed_and_padded(tmp_path, shape):
    with wave.open(str(tmp_path / "a.WAV"), "wb") as out:
        out.setparams((2, 2, 16000, 0, "NONE", ""))
        out.writeframes(np.int16([[-32768, 0], [8192, 8192]]).tobytes())
    soundfile.write(tmp_path / "b.wav", [-0.5, 0.25], 16000, "FLOAT")
    assert np.reshape(read(tmp_path, shape), (2, 12)).tolist() == [[-0.5, 0.25, *[0] * 10]] * 2
    assert read(tmp_path / "a.WAV", (1, None), np.dtype("i2")) == [[[-16384, 8192]]]


def test_sound_that_may_not_suit_the_model(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(441), 44100)
    with pytest.warns(UserWarning, match="trained at 44,100 Hz"):
        read(tmp_path, (1, 160))
    with pytest.raises(DataError, match="no waveform"):
        read(tmp_path, (1, 49, 10, 1))
    soundfile.write(tmp_path / "b.wav", np.zeros(160), 16000)
    with pytest.raises(DataError, match=r"16,000 Hz, but a\.wav at 44,100"):
        read(tmp_path, (1, None))
    (tmp_path / "b.wav").write_bytes(b"RIFF")
    with pytest.raises(DataError, match=r"b\.wav: not a readable sound file"):
        read(tmp_path, (1, None))


@pytest.fixture
def tokenizer(tmp_path):
    words = ["[UNK]", "[PAD]", "[END]", "good", "bad", "film"]
    made = Tokenizer(models.WordLevel({x: n for n, x in enumerate(words)}, "[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    made.post_processor = processors.TemplateProcessing("$A [END]", special_tokens=[("[END]", 2)])
    (tmp_path / "model").mkdir()
    made.save(str(path := tmp_path / "model/tokenizer.json"))
    return path


@pytest.mark.parametrize(
    "name, text",
    [("a.txt", "good\n\nbad, bad film\n"), ("a.csv", 'text,label\ngood,1\n"bad, bad\nfilm",0')],
)
def test_text_is_tokenized_to_the_length_of_the_inputs(file, tokenizer, name, text):
    names = "attention_mask", "input_ids", "token_type_ids"
    slots, path = dict.fromkeys(names, Slot((1, 4), INT)), file(text, name)
    with pytest.raises(DataError, match=r"Put its tokenizer\.json beside"):
        list(Samples(path, slots))
    samples = Samples(path, slots, Preprocessing(tokenizer=tokenizer))
    assert [[x[name][0].tolist() for name in names] for x in samples] == [
        [[1, 1, 0, 0], [3, 2, 1, 1], [0] * 4],
        [[1, 1, 1, 1], [4, 0, 4, 2], [0] * 4],
    ]
    path = path.rename(tokenizer.with_name(name))
    assert read(path, (None, None), INT) == [[[3, 2]], [[4, 0, 4, 5, 2]]]


def test_the_tokenizer_beside_the_model_reads_its_text(file, saved, tokenizer):
    source = saved("1x?xi32", lambda x: t.Gather(w(6, 8), x)).rename(
        tokenizer.with_name("m.tflite")
    )
    report = kiln.convert(
        source, quantize="int8", calibration=file("good film\nbad", "a.txt")
    ).report
    assert report["quantization"]["calibration"]["inputs"]["serving_default"] == {"input_0": [2, 5]}
