"""The sources are compiled with g++ against micro_stand_in.h, and run on TFLite Micro's wheel."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from support.commands import DIGITS, MNIST, succeed, tensorkiln
from support.rules import t, w
from support.stateful_models import SHAPE, accumulating
from support.tflite_files import floats, function
from support.vela_files import compile_with_vela
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.ir import Module

HEADERS = "mutable_op_resolver", "interpreter", "allocator", "resource_variable"
PROGRAM = """
#include "my_model_runner.h"
using namespace my_model;
alignas(16) static uint8_t arena[kArenaSize];
static Runner runner(arena, sizeof arena);
extern "C" {
void attach(decltype(allocate) one, decltype(invoke) other) { allocate = one, invoke = other; }
int init() { return runner.Init(); }
int reset() { return runner.Reset(); }
int self_test() { return runner.SelfTest(); }
int start_in(int size) { return Runner(arena, size).Init(); }
int run(const float* x, float* y) {
  runner.SetInput0(x);
  const TfLiteStatus status = runner.Invoke();
  runner.GetOutput0(y);
  return status;
}
int quantize(float x) { return Quantize<int8_t>(x, 0.5f, 3); }
const char* output_name() { return kOutput0Name; }
int layout() { return size_t(kModel) % 16 + kInput0Size * sizeof(Input0Type); }
}
"""
POINTER, INT = ctypes.c_void_p, ctypes.c_int


class Firmware:
    """PROGRAM, built for one model."""

    def __init__(self, model, *flags):
        self.runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
        folder, self.content, self.fault = model.parent, model.read_bytes(), lambda y: y
        succeed("generate", model, "-o", folder, *flags)
        (includes := folder / "tensorflow/lite/micro").mkdir(parents=True)
        for name in HEADERS:
            (includes / f"micro_{name}.h").write_text('#include "micro_stand_in.h"')
        sources = '#include "my_model.cc"\n#include "my_model_runner.cc"'
        (folder / "main.cc").write_text(sources + PROGRAM)
        command = "g++ -std=c++17 -Wall -Wextra -Werror -shared -fPIC -fno-gnu-unique -I. main.cc"
        subprocess.run([*command.split(), f"-I{Path(__file__).parent}"], cwd=folder, check=True)
        self.library = ctypes.CDLL(str(folder / "a.out"))
        allocate = ctypes.CFUNCTYPE(INT, POINTER, ctypes.c_size_t, INT, ctypes.c_char_p)
        self._callbacks = (
            allocate(self._allocate),
            ctypes.CFUNCTYPE(INT, POINTER, POINTER)(self._invoke),
        )
        self.library.attach(*self._callbacks)
        assert self.library.init() == 0

    def _allocate(self, model, arena_size, variables, ops):
        self.array, self.variables = ctypes.string_at(model, len(self.content)), variables
        self.ops = ops.decode().split()
        self.device = self.runtime.Interpreter.from_bytes(self.array, arena_size=arena_size)
        return 0

    def _invoke(self, source, result):
        details = self.device.get_input_details(0)
        x = np.empty(details["shape"], details["dtype"])
        ctypes.memmove(x.ctypes.data, source, x.nbytes)
        self.device.set_input(x, 0)
        self.device.invoke()
        y = np.ascontiguousarray(self.fault(self.device.get_output(0)))
        ctypes.memmove(result, y.ctypes.data, y.nbytes)
        return 0

    def __call__(self, x):
        x, y = np.ascontiguousarray(x, "f4"), np.empty(self.device.get_output(0).shape, "f4")
        assert self.library.run(POINTER(x.ctypes.data), POINTER(y.ctypes.data)) == 0
        return y


@pytest.fixture(scope="module")
def digits_file(tmp_path_factory):
    model = tmp_path_factory.mktemp("digits") / "my model.tflite"
    integers = "--quantize", "int8", "--io-type", "int8", "--calibration", DIGITS
    succeed("convert", MNIST, "-o", model, "--target", "micro", *integers)
    return model


@pytest.fixture(scope="module")
def digits(digits_file):
    return Firmware(digits_file, "--sample", DIGITS)


def test_the_constants_describe_the_model(digits):
    assert digits.ops == ["Conv2D", "FullyConnected", "MaxPool2D", "Reshape", "Softmax"]
    assert (digits.array, digits.variables) == (digits.content, 0)
    assert digits.library.layout() == 28 * 28
    digits.library.output_name.restype = ctypes.c_char_p
    assert digits.library.output_name() == b"digit"


def test_the_runner_takes_and_gives_real_numbers(digits):
    litert = Interpreter(model_content=digits.content).get_signature_runner("serving_default")
    ((name, source),) = litert.get_input_details().items()
    scale, zero_point = source["quantization"]
    seven = np.load(DIGITS)[7:8]
    stored = np.round(seven / scale + zero_point).clip(-128, 127).astype(np.int8)
    scores = (litert(**{name: stored})["digit"] + 128.0) / 256
    np.testing.assert_allclose(digits(seven), scores, 0, 0.01)
    assert scores.argmax() == 7


def test_quantize_rounds_and_saturates(digits):
    reals = 0.2, 0.3, -0.8, 1e9, -1e9, np.inf, np.nan
    stored = [digits.library.quantize(ctypes.c_float(x)) for x in reals]
    assert stored == [3, 4, 1, 127, -128, 127, -128]


def test_the_self_test_fails_on_wrong_outputs(digits, monkeypatch):
    assert digits.library.self_test() == 0
    monkeypatch.setattr(digits, "fault", lambda y: np.roll(y, 1))
    assert digits.library.self_test() == 1


def test_an_arena_too_small_for_the_allocator_is_an_error(digits):
    assert digits.library.start_in(64) == 1


def test_state_is_kept_between_calls_and_reset_to_its_initial_value(tmp_path):
    (model := tmp_path / "my model.tflite").write_bytes(export_tflite(accumulating()).to_bytes())
    firmware, x = Firmware(model), np.full(SHAPE, 0.25)
    assert firmware.variables == 1
    for restart in (firmware.library.self_test, firmware.library.reset):
        assert restart() == 0
        for call in (1, 2):
            np.testing.assert_allclose(firmware(x), np.tanh(w(*SHAPE) + call * x), 0, 1e-5)

    def forget(y):
        firmware.device = firmware.runtime.Interpreter.from_bytes(firmware.content)
        return y

    firmware.fault = forget
    assert firmware.library.self_test() == 1


def test_the_constants_are_those_of_the_first_subgraph(tmp_path):
    first = function(lambda x: {"y": t.Tanh(x)}, x=floats(2))
    second = function(lambda x: {"y": t.Tanh(x)}, x=floats(3))
    first.sym_name = "encode"
    first.export("encode", ["x"], ["y"])
    (model := tmp_path / "m.tflite").write_bytes(export_tflite(Module.of(first, second)).to_bytes())
    (size,) = Interpreter(str(model)).get_input_details()[0]["shape"]
    succeed("generate", model, "-o", tmp_path)
    assert f"kInput0Size = {size};" in (tmp_path / "m.h").read_text()


def test_a_file_that_vela_compiled_has_no_self_test(digits_file, tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(compile_with_vela(digits_file.read_bytes()))
    status, _, error = tensorkiln("generate", model, "-o", tmp_path)
    assert status == 0
    assert "has no SelfTest" in error
    assert "SelfTest" not in (tmp_path / "m_runner.h").read_text()
    assert "resolver.AddEthosU()" in (tmp_path / "m.cc").read_text()


def test_a_hand_written_source_is_kept(digits_file, tmp_path):
    (own := tmp_path / "m_runner.cc").write_text("int main() {}")
    assert tensorkiln("generate", digits_file, "-o", tmp_path, "--namespace", "m").status == 1
    assert [x.read_text() for x in tmp_path.iterdir()] == ["int main() {}"] == [own.read_text()]


def test_a_model_that_micro_cannot_run_is_refused(tmp_path):
    t, text, model = "tensor<2xf32>", tmp_path / "m.mlir", tmp_path / "m.tflite"
    text.write_text(f"""func.func @main(%x: {t}) -> {t} {{
      %0 = "tfl.atan2"(%x, %x) : ({t}, {t}) -> {t}
      return %0 : {t} }}""")
    succeed("convert", text, "-o", model)
    for path, cause in ((model, "TFLite Micro has no ATAN2"), (MNIST, "not a .tflite")):
        status, _, error = tensorkiln("generate", path, "-o", tmp_path)
        assert status == 1
        assert cause in error


def test_weights_that_micro_cannot_read_draw_a_warning(tmp_path):
    succeed("convert", MNIST, "-o", tmp_path / "m.tflite", "--quantize", "dynamic")
    status, _, error = tensorkiln("generate", tmp_path / "m.tflite", "-o", tmp_path)
    assert status == 0
    assert "TFLite Micro may refuse FULLY_CONNECTED" in error
