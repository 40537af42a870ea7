import pytest

from support.commands import MNIST, succeed, tensorkiln
from support.mlir import run_passes
from tensorkiln.backends.tflite.devices.files import find_targets, read_target
from tensorkiln.errors import DataError

BOARD = """\
version = 1
name = "board"

[limits]
types = ["float32"]
rank = { max = 4 }

[ops]
RESHAPE = true
FULLY_CONNECTED = { constant = ["filter"] }
SOFTMAX = true
MAX_POOL_2D = { filter_height = { min = 3, max = 5 }, advice = "pool over 3×3" }
CONV_2D = [{ padding = "VALID" }, { stride_h = [1, 2] }]
"""


@pytest.fixture
def board(tmp_path):
    path = tmp_path / "my board, rev. é.toml"
    path.write_text(BOARD, encoding="utf-8")
    return path


def test_a_delegates_keys_are_optional_and_checked(tmp_path):
    (path := tmp_path / "dsp.toml").write_text("version = 1\n[ops]\nADD = true")
    target = read_target(path)
    assert (target.half_precision, target.max_partitions) == (False, None)
    path.write_text("version = 1\nmax_partitions = 0\n[ops]\nADD = true")
    with pytest.raises(DataError, match="'max_partitions' must be an integer from 1 up"):
        read_target(path)


def test_a_users_target_says_why_an_op_stays_on_the_cpu(board, tmp_path):
    summary = " ".join(succeed("convert", MNIST, "-o", tmp_path / "out", "--target", board).split())
    assert "5 ops on board, 2 ops on cpu" in summary
    assert "its option 'filter_height' is 2, and board takes 3 to 5; pool over 3×3" in summary
    assert "board: estimates, not measured" in summary


def test_fallback_can_be_made_an_error(board, tmp_path):
    out = tmp_path / "out"
    status, _, error = tensorkiln("convert", MNIST, "-o", out, "--target", board, "--no-fallback")
    assert (status, out.exists()) == (1, False)
    assert "2 of 7 ops do not run on board" in error


def test_a_file_saved_on_windows_reads_the_same(board, tmp_path):
    saved = tmp_path / "windows.toml"
    saved.write_text(BOARD, encoding="utf-8-sig", newline="\r\n")
    assert read_target(saved) == read_target(board)


def test_a_target_extends_a_shipped_one(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text('version = 1\nextends = "gpu"\n[ops]\nTANH = false')
    small, gpu = find_targets([path, "GPU"])
    assert (small.name, gpu.ops.keys() - small.ops.keys()) == ("small", {"TANH"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "'version' is missing"),
        ("version = 1", "version = 2", "'version' is 2"),
        ('name = "board"', "name = 3", "'name' must be text"),
        ('name = "board"', 'nmae = "board"', "the key 'nmae' is not known; is it name?"),
        ('name = "board"', 'rewrites = ["magic"]', "'rewrites' holds 'magic'"),
        ('name = "board"', 'extends = "tpu"', "'extends' holds 'tpu'"),
        ('["float32"]', '["float"]', "'limits.types' holds 'float'"),
        ("max = 4", 'max = "4"', "'limits.rank.max' must be a number"),
        ("max = 4", "most = 4", "'limits.rank.most'"),
        ("SOFTMAX", "softmax", "'ops.softmax' is not known; is it SOFTMAX?"),
        ("SOFTMAX = true", "SOFTMAX = 1", "'ops.SOFTMAX' must be a table"),
        ("stride_h", "strides", "'ops.CONV_2D.strides'"),
        ('["filter"]', '["weights"]', "'ops.FULLY_CONNECTED.constant' holds 'weights'"),
        ("[limits]", "[costs]\nconversion = -1\n[limits]", "'costs.conversion' must be a number"),
        ("[ops]", "[ops", "line 8"),
    ],
)
def test_a_malformed_file_names_the_key(board, old, new, message):
    board.write_text(BOARD.replace(old, new), encoding="utf-8")
    with pytest.raises(DataError) as raised:
        read_target(board)
    assert str(raised.value).startswith(f"{board}: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("type", "cause"),
    [
        ("tensor<1x2x3x4xf32>", None),
        ("tensor<1x1x2x3x4xf32>", "it works on a tensor of rank 5, and board takes at most 4"),
        ("tensor<4xf16>", "it works on float16, and board takes only float32 for this op"),
    ],
)
def test_shared_limits_hold_for_each_op(board, type, cause):
    module = run_passes(f"""func.func @main(%x: {type}) -> {type} {{
      %0 = "tfl.softmax"(%x) {{beta = 1.0 : f32}} : ({type}) -> {type}
      return %0 : {type} }}""")
    refusal = read_target(board).refusal(next(op for op in module.walk() if op.results))
    assert (refusal and refusal.cause) == cause
