import numpy as np
import pytest
from PIL import Image

from tensorkiln.errors import DataError
from tensorkiln.formats.array_files import load_arrays
from tensorkiln.formats.samples import Preprocessing, Samples, Slot

FLOAT = np.dtype("float32")
ONE = {"x": Slot((None, 2, 3), FLOAT)}
TWO = {**ONE, "ids": Slot((1, 4), np.dtype("int32"))}
X = np.arange(24).reshape(4, 2, 3)


@pytest.mark.parametrize(
    "array",
    [X.astype("f4"), X.astype(">f8"), X.astype("u1"), np.asfortranarray(X), X[:, None]],
    ids=["clean", "big-endian float64", "uint8", "Fortran order", "with a batch axis"],
)
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_arrays_as_users_save_them_give_the_same_samples(tmp_path, array, suffix):
    path = tmp_path / f"my données{suffix}"
    (np.save if suffix == ".npy" else np.savez)(path, array)
    samples = [sample["x"] for sample in Samples(path, ONE)]
    assert all(x.dtype == FLOAT and x.flags.c_contiguous for x in samples)
    np.testing.assert_array_equal(samples, X[:, None])


@pytest.mark.parametrize("row", [lambda x, i: [x, i], lambda x, i: {"ids": i, "x": x}])
def test_an_iterable_may_yield_lists_or_dicts(row):
    samples = list(Samples((row(x, np.arange(4)) for x in X), TWO))
    assert [sample["ids"].tolist() for sample in samples] == [[[0, 1, 2, 3]]] * 4
    np.testing.assert_array_equal(samples[3]["x"], X[3:])


@pytest.mark.parametrize(
    ("data", "slots", "message"),
    [
        (X[:0], ONE, r"holds no samples; the model takes 'x' of shape \[\?,2,3\]"),
        (X.reshape(4, 6), ONE, r"sample 0: the input 'x' has shape \[6\], but .* \[\?,2,3\]"),
        (np.where(X == 13, np.nan, X), ONE, "sample 2: the input 'x' holds NaN"),
        ({"x": X}, TWO, "lacks the input 'ids'"),
        (X, TWO, "Key them by input name"),
        ({"x": X, "ids": np.ones((3, 4))}, TWO, "4 of 'x', 3 of 'ids'"),
        ({"x": X, "ids": np.full((4, 4), 0.5)}, TWO, "'ids' holds values that int32 cannot"),
        (X.astype(str), ONE, "not float32"),
        ("absent.npy", ONE, "absent.npy: No such file"),
    ],
)
def test_bad_data_names_its_cause(data, slots, message):
    with pytest.raises(DataError, match=message):
        list(Samples(data, slots))


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(DataError, match="plain arrays"):
        Samples(tmp_path / "objects.npy", ONE)


@pytest.mark.parametrize("shape", [(1, 6, 5, 3), (None, 3, 6, 5), (6, 5, 3), (1, 6, 5)])
def test_images_of_any_size_case_and_mode_are_fitted_and_strays_passed_over(tmp_path, shape):
    (tmp_path / "cats").mkdir()
    Image.new("RGB", (20, 10), (30, 30, 30)).save(tmp_path / "a.PNG")
    Image.new("L", (3, 3), 50).save(tmp_path / "cats/b.bmp")
    for stray in ("Thumbs.db", "._a.PNG", "notes.txt"):
        (tmp_path / stray).write_text("no picture")
    with pytest.warns(UserWarning, match=r"skipped 3 .*: \._a.PNG, Thumbs.db, notes.txt$"):
        samples = Samples(tmp_path, {"x": Slot(shape, FLOAT)}, Preprocessing(mean=(10,), std=(20,)))
    expected = [np.full([size or 1 for size in shape], value) for value in (1, 2)]
    np.testing.assert_array_equal([sample["x"] for sample in samples], expected)


@pytest.mark.parametrize(
    "name", ["P.png", "LA.png", "RGBA.png", "CMYK.tif", "I;16.png", "I;16B.tif", "I.pgm"]
)
def test_every_mode_of_image_gives_pixels_from_0_to_255(tmp_path, name):
    mode = name.partition(".")[0]
    if mode.startswith("I"):
        image = Image.fromarray(np.full((2, 2), 102 * 257, ">u2" if "B" in mode else "<u2"))
    else:
        image = Image.new("RGB", (2, 2), (102,) * 3).convert(mode)
    image.save(tmp_path / name)
    (sample,) = Samples(tmp_path, {"x": Slot((1, 2, 2, 3), FLOAT)})
    np.testing.assert_array_equal(sample["x"], np.full((1, 2, 2, 3), 102))


def test_linked_folders_and_jfif_files_are_read_once_in_order(tmp_path):
    for name, grey in {"set/a/z.jfif": 10, "elsewhere/a.png": 20, "set/c.png": 30}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), grey).save(tmp_path / name)
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/a/up").symlink_to(tmp_path / "set")
    (tmp_path / "set/broken.png").symlink_to("absent")
    with pytest.warns(UserWarning, match=r"skipped 2 .*: a/up, broken.png$"):
        samples = Samples(tmp_path / "set", {"x": Slot((2, 2), FLOAT)})
    assert [sample["x"].mean() for sample in samples] == [10, 20, 30]


def test_float_pixels_are_not_guessed_at(tmp_path):
    Image.new("F", (2, 2), 0.5).save(tmp_path / "depth.tif")
    with pytest.raises(DataError, match=r"depth\.tif.*no fixed range"):
        list(Samples(tmp_path, {"x": Slot((1, 2, 2, 3), FLOAT)}))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_member_of_an_npz_is_mapped(tmp_path, monkeypatch, save):
    monkeypatch.setattr("tensorkiln.formats.array_files.MAX_UNMAPPED_BYTES", 0)
    save(path := tmp_path / "data.npz", x=(rows := np.arange(6.0).reshape(3, 2)))
    assert isinstance(load_arrays(path)["x"], np.memmap)
    samples = Samples(path, {"x": Slot((2,), rows.dtype)})
    np.testing.assert_array_equal([sample["x"] for sample in samples], rows)
