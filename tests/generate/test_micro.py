"""The sources are compiled with g++. TFLite Micro's wheel has no headers, so a stand-in resolver
records what is registered; the wheel itself runs the array in an arena of the stated size."""

import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from support.commands import DIGITS, MNIST, succeed, tensorkiln

RESOLVER = """
#include <cstdio>
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define TF_LITE_ENSURE_STATUS(call) if ((call) != kTfLiteOk) return kTfLiteError
#define OP(name) TfLiteStatus Add##name() { printf(#name " "); return TfLiteStatus(!room--); }
namespace tflite {
template <unsigned N> struct MicroMutableOpResolver {
  unsigned room = N;
  OP(Conv2D) OP(FullyConnected) OP(MaxPool2D) OP(Reshape) OP(Softmax) OP(Mean)
};
}
"""
PROGRAM = r"""
#include "my_model.h"
using namespace my_model;
int main(int, char** argv) {
  OpResolver resolver;
  if (RegisterOps(resolver) != kTfLiteOk || resolver.room) return 1;
  printf("\n%zu %zu %zu %zu\n", kArenaSize, size_t(kModel) % 16, kInput0Size, sizeof(Input0Type));
  printf("%s %.9g %d\n", kOutput0Name, kInput0Scale, kInput0ZeroPoint);
  return fwrite(kModel, 1, kModelSize, fopen(argv[1], "wb")) != kModelSize;
}
"""


def test_the_array_runs_on_tflite_micro_in_the_stated_arena(tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model, copy = tmp_path / "my model.tflite", tmp_path / "copy.tflite"
    integers = "--quantize", "int8", "--io-type", "int8", "--calibration", DIGITS
    succeed("convert", MNIST, "-o", model, "--target", "micro", *integers)
    succeed("generate", model, "-o", tmp_path)
    header = tmp_path / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True)
    header.write_text(RESOLVER)
    (tmp_path / "main.cc").write_text(PROGRAM)
    sources = "main.cc", "my_model.cc"
    subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Werror", "-I.", *sources], cwd=tmp_path, check=True
    )
    ops, sizes, constants = subprocess.check_output(
        [tmp_path / "a.out", copy], text=True
    ).splitlines()

    assert ops.split() == ["Conv2D", "FullyConnected", "MaxPool2D", "Reshape", "Softmax"]
    assert copy.read_bytes() == model.read_bytes()
    arena, *layout = map(int, sizes.split())
    assert layout == [0, 28 * 28, 1]
    name, scale, zero_point = constants.split()
    stated = Interpreter(str(model)).get_input_details()[0]["quantization"]
    assert (name, np.float32(scale), int(zero_point)) == ("digit", *stated)

    device = runtime.Interpreter.from_file(str(copy), arena_size=arena)
    seven = np.round(np.load(DIGITS)[7:8] / float(scale) + int(zero_point)).clip(-128, 127)
    device.set_input(seven.astype(np.int8), 0)
    device.invoke()
    assert device.get_output(0).argmax() == 7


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
