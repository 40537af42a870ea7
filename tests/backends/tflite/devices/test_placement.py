import json

import flatbuffers
import pytest

from support.commands import MNIST, succeed, tensorkiln
from tensorkiln import convert, inspect


def accelerator(tmp_path, transfer):
    """Convolutions and pools are free on it, and nothing else runs."""
    path = tmp_path / "dsp.toml"
    path.write_text(f"""version = 1
        [limits]
        static = true
        [ops]
        CONV_2D = true
        MAX_POOL_2D = true
        [costs]
        transfer_fixed = {transfer}""")
    return path


@pytest.mark.parametrize(("transfer", "counts"), [(0, {"dsp": 4, "cpu": 3}), (1e9, {"cpu": 7})])
def test_a_list_partitions_by_cost_and_one_target_takes_all_it_can(tmp_path, transfer, counts):
    dsp = accelerator(tmp_path, transfer)
    split = convert(MNIST, target=f"{dsp},cpu").report
    assert split["placement"]["op_counts"] == counts
    assert ("it is cheaper on cpu" in str(split)) == ("dsp" not in counts)
    whole = convert(MNIST, target=dsp).report
    assert whole["placement"]["op_counts"] == {"dsp": 4, "cpu": 3}
    assert whole["signatures"]["serve"]["inputs"]["image"]["shape"] == [1, 28, 28, 1]


def test_runtime_metadata_holds_each_ops_device_and_costs(tmp_path):
    def child(table, slot, index=None):
        at = table.Offset(4 + 2 * slot)
        where = table.Pos + at if index is None else table.Vector(at) + 4 * index
        return flatbuffers.Table(table.Bytes, table.Indirect(where))

    path, dsp = tmp_path / "out.rtmeta", accelerator(tmp_path, 0)
    succeed("convert", MNIST, "-o", tmp_path / "out", "--target", dsp, "--runtime-metadata", path)
    data = path.read_bytes()
    root = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    names, last = child(root, 0), child(child(root, 1, 0), 0, 6)
    assert [names.String(names.Vector(names.Offset(4)) + 4 * n) for n in (0, 1)] == [b"DSP", b"CPU"]
    number = flatbuffers.number_types
    assert (last.GetSlot(4, 0, number.Int32Flags), last.GetSlot(6, 0, number.Uint8Flags)) == (6, 1)
    on_dsp, on_cpu = last.GetVectorAsNumpy(number.Float32Flags, last.Offset(8))
    assert on_dsp == -1 < 0 < on_cpu


def test_inspect_gives_each_ops_device_and_cause(tmp_path):
    dsp = accelerator(tmp_path, 0)
    ops = json.loads(succeed("inspect", MNIST, "--target", dsp, "--json"))["placement"]["ops"]
    assert [op["device"] for op in ops] == ["dsp"] * 4 + ["cpu"] * 3
    assert ops[-1]["cause"] == "dsp has no SOFTMAX"
    assert "why not on dsp" in str(inspect(MNIST, target=dsp))


def test_an_op_with_nowhere_to_run_is_an_error(tmp_path):
    bare = tmp_path / "bare.toml"
    bare.write_text("version = 1\nhas_host = false\n[ops]\nCONV_2D = true")
    status, _, error = tensorkiln("convert", MNIST, "-o", tmp_path / "out", "--target", bare)
    assert status == 1
    assert "5 of 7 ops do not run on bare" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--target", "tpu"], "no target 'tpu'; use cpu, ethos-u"), (["--no-fallback"], "--target")],
)
def test_bad_options_are_usage_errors(tmp_path, options, message):
    status, _, error = tensorkiln("convert", MNIST, "-o", tmp_path / "out", *options)
    assert status == 2
    assert message in error


def test_a_dynamic_length_is_named_before_the_ops_that_it_strands(tmp_path):
    (path := tmp_path / "model.mlir").write_text("""
        func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
          %y = "tfl.tanh"(%x) : (tensor<?x?xf32>) -> tensor<?x?xf32>
          return %y : tensor<?x?xf32>
        }""")
    advice = "needs fixed shapes, and 'input_0' is [1,?]; fix it with --input"
    assert f"gpu {advice}" in convert(path, target="gpu").report["notes"]
    _, _, error = tensorkiln("convert", path, "-o", tmp_path / "out", "--target", "micro")
    assert advice in error.splitlines()[1]
