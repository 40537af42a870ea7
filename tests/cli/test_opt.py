import io

import pytest

from support.mlir import filecheck
from tensorkiln.cli.opt import run
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.rewrite import PASSES, Pass

CALLER = """
func.func private @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = tfl.add %x, %x {fused_activation_function = "NONE"} : tensor<2xf32>
  return %0 : tensor<2xf32>
}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = call @twice(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""


@pytest.fixture
def opt(monkeypatch, capsys):
    def run_on(text, *flags):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        run(["-", *flags])
        return capsys.readouterr().out

    return run_on


def test_passes_take_one_dash_or_two(opt):
    filecheck(
        opt(CALLER, "-inline", "--symbol-dce"), "CHECK-NOT: twice\nCHECK: @main\nCHECK: tfl.add"
    )


def test_passes_run_in_order_with_their_options(opt, monkeypatch):
    def mark(module, *, label="none"):
        module.attributes["my.marks"] = (*module.attributes.get("my.marks", ()), label)

    monkeypatch.setitem(PASSES, "mark", Pass("mark", mark))
    assert '["b", "none", "a"]' in opt(CALLER, "--mark=label=b", "--mark", "-mark=label=a")


def test_a_pass_that_breaks_the_module_is_named(opt, monkeypatch):
    monkeypatch.setitem(
        PASSES, "lose", Pass("lose", lambda module: module.symbols()["twice"].erase())
    )
    with pytest.raises(ModelError, match=r"after --lose: .*no symbol 'twice'"):
        opt(CALLER, "--lose")


def test_chunks_are_separate_and_keep_their_line_numbers(opt):
    assert opt(f"{CALLER}// -----\r\n{CALLER}", "--split-input-file").count("module {") == 2
    with pytest.raises(ModelError, match="<stdin>:11:1: "):
        opt(f"{CALLER}// -----\n?", "--split-input-file")


def test_a_failure_leaves_the_output_whole(tmp_path):
    source, out = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(CALLER, encoding="utf-8-sig")
    run([str(source), "-o", str(out)])
    source.write_bytes(b"ML\xefR")
    with pytest.raises(ModelError, match="not MLIR text"):
        run([str(source), "-o", str(out)])
    assert "call @twice" in out.read_text()


def test_passes_are_listed(capsys):
    run(["--list-passes"])
    assert f"--cse\n    {PASSES['cse'].summary}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "error", "cause"),
    [
        ([], UsageError, "give one input"),
        (["-", "-o"], UsageError, "a file after -o"),
        (["-", "--inlin"], UsageError, "try --inline"),
        (["-", "--cse=deep"], UsageError, "no option 'deep'"),
        (["missing.mlir"], ModelError, "missing.mlir: No such file"),
    ],
)
def test_misuse_is_explained(argv, error, cause):
    with pytest.raises(error, match=cause):
        run(argv)
