"""The wrappers are compiled with g++, and run against the TensorFlow wheel's own library."""

import subprocess
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.framework import op_def_registry

from support.commands import MNIST, succeed, tensorkiln

CATEGORIES = {
    "array": "Identity IdentityN ZerosLike Shape ExpandDims OnesLike Split ConcatV2 Squeeze",
    "math": "Mul Conj AddV2 MatMul Neg Sum Sub Div DivNoNan Exp Sqrt SqrtGrad Log1p",
    "nn": "SparseSoftmaxCrossEntropyWithLogits ReluGrad Relu BiasAdd BiasAddGrad Conv2D LeakyRelu",
    "resource_variable": "VarHandleOp ReadVariableOp AssignVariableOp DestroyResourceOp",
    "io": "RestoreV2 SaveV2",
}
PROGRAM = r"""
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include "array_ops.h"
#include "io_ops.h"
#include "math_ops.h"
#include "nn_ops.h"
#include "resource_variable_ops.h"
#include "tensorflow/c/tf_tstring.h"
using namespace tensorflow::ops;
using Handle = TFE_TensorHandle*;
TF_Status* status = TF_NewStatus();

template <typename T>
Handle Make(TF_DataType type, std::vector<int64_t> shape, std::vector<T> values) {
  size_t bytes = values.size() * sizeof(T);
  TF_Tensor* tensor = TF_AllocateTensor(type, shape.data(), shape.size(), bytes);
  memcpy(TF_TensorData(tensor), values.data(), bytes);
  return TFE_NewTensorHandle(tensor, status);
}
Handle Text(std::vector<int64_t> shape, const char* text) {
  TF_TString string;
  TF_TString_Init(&string);
  TF_TString_Copy(&string, text, strlen(text));
  return Make<TF_TString>(TF_STRING, shape, {string});
}
void Show(Handle handle) {
  TF_Tensor* tensor = TFE_TensorHandleResolve(handle, status);
  for (int i = 0; i < TF_TensorElementCount(tensor); i++)
    printf("%g ", static_cast<float*>(TF_TensorData(tensor))[i]);
  puts("");
}
void Ok(tensorkiln::Status result) {
  if (!result.ok()) puts(result.message.c_str()), exit(1);
}

int main(int, char** argv) {
  TFE_Context* ctx = TFE_NewContext(TFE_NewContextOptions(), status);
  Handle x = Make<float>(TF_FLOAT, {2, 2}, {1, -2, 3, -4}), y, variable;
  Handle one = Make<int32_t>(TF_INT32, {}, {1});
  std::vector<Handle> parts;

  Ok(Split(ctx, one, x, &parts, 2));
  Ok(ConcatV2(ctx, {parts[1], parts[0]}, one, &y));
  Show(y);
  Ok(MatMul(ctx, x, x, &y, /*transpose_a=*/true));
  Show(y);
  Ok(BiasAdd(ctx, x, Make<float>(TF_FLOAT, {2}, {0, 3}), &y));
  Ok(Relu(ctx, y, &y));
  Show(y);
  Ok(LeakyRelu(ctx, x, &y));
  Show(y);
  Handle image = Make<float>(TF_FLOAT, {1, 2, 2, 1}, {1, 2, 3, 4});
  Ok(Conv2D(ctx, image, Make<float>(TF_FLOAT, {2, 1, 1, 1}, {1, 10}), &y, {1, 1, 1, 1}, "VALID"));
  Show(y);
  Ok(VarHandleOp(ctx, &variable, TF_FLOAT, std::vector<int64_t>{2, -1}, "", "v"));
  Ok(AssignVariableOp(ctx, variable, x));
  Ok(ReadVariableOp(ctx, variable, &y, TF_FLOAT));
  Show(y);
  Ok(SaveV2(ctx, Text({}, argv[1]), Text({1}, "x"), Text({1}, ""), {x}));
  Ok(RestoreV2(ctx, Text({}, argv[1]), Text({1}, "x"), Text({1}, ""), &parts, {TF_FLOAT}));
  Show(parts[0]);
  tensorkiln::Status refused = AddV2(ctx, x, Make<float>(TF_FLOAT, {3}, {1, 2, 3}), &y, "sum");
  printf("%d %.4s\n", refused.code == TF_INVALID_ARGUMENT, refused.message.c_str());
}
"""
COMPILE = "g++", "-std=c++17", "-Wall", "-Werror", "-isystem", tf.sysconfig.get_include()


def op_list(path, names):
    ops = op_def_pb2.OpList(op=[op_def_registry.get(name) for name in names])
    path.write_bytes(str(ops).encode() if path.suffix == ".pbtxt" else ops.SerializeToString())
    return path


def test_the_five_categories_run_on_tensorflow(tmp_path):
    ops = op_list(tmp_path / "ops.pbtxt", " ".join(CATEGORIES.values()).split())
    for category, names in CATEGORIES.items():
        succeed(
            "generate", f"--category={category}", *names.split(), "--op-list", ops, "-o", tmp_path
        )
    (tmp_path / "main.cc").write_text(PROGRAM)
    folder = Path(tf.sysconfig.get_lib())
    libraries = [*folder.glob("libtensorflow_*.so.2"), f"-Wl,-rpath,{folder}"]
    sources = sorted(tmp_path.glob("*.cc"))
    link = "-Wl,--allow-shlib-undefined", "-o", tmp_path / "main"
    subprocess.run([*COMPILE, *sources, *libraries, *link], check=True)
    printed = subprocess.check_output([tmp_path / "main", tmp_path / "checkpoint"], text=True)
    assert [line.strip() for line in printed.splitlines()] == [
        "-2 1 -4 3",
        "10 -14 -14 20",
        "1 1 3 0",
        "1 -0.4 3 -0.8",
        "31 42",
        "1 -2 3 -4",
        "1 -2 3 -4",
        "1 sum:",
    ]


def test_every_op_that_eager_execution_has_compiles(tmp_path):
    names = [name for name in dir(tf.raw_ops) if name[0].isupper()]
    ops = op_list(tmp_path / "ops.pb", names)
    status, _, error = tensorkiln("generate", "--category=all", "--op-list", ops, "-o", tmp_path)
    refused = {line.split(":")[0].strip() for line in error.splitlines()[1:]}
    assert (status, "Assign" in refused, len(refused) < len(names) / 8) == (1, True, True)
    rest = [name for name in names if name not in refused]
    succeed("generate", "--category=all", "--op-list", ops, "-o", tmp_path, *rest)
    subprocess.run([*COMPILE, "-fsyntax-only", tmp_path / "all_ops.cc"], check=True)


def test_a_saved_model_defines_its_own_ops(tmp_path):
    succeed("generate", "--category=nn", "Relu", "BiasAdd", "--op-list", MNIST, "-o", tmp_path)
    assert 'const std::string& data_format = "NHWC"' in (tmp_path / "nn_ops.h").read_text()
    status, _, error = tensorkiln("generate", "--category=nn", "relu", "--op-list", MNIST)
    assert status == 1
    assert "does not define relu; it has Relu" in error


@pytest.mark.parametrize("text", ['"); exit(1); //', "ends in \\", "two\nlines ??/", "class"])
def test_names_stay_text(tmp_path, text):
    op = op_def_pb2.OpDef(name=text, summary=text)
    op.input_arg.add(name=text, type=1)
    op.output_arg.add(name=text, type=1)
    op.attr.add(name=text, type="string").default_value.s = text.encode()
    (tmp_path / "ops.pb").write_bytes(op_def_pb2.OpList(op=[op]).SerializeToString())
    succeed("generate", "--category=../x", "--op-list", tmp_path / "ops.pb", "-o", tmp_path)
    (source,) = tmp_path.glob("*.cc")
    subprocess.run([*COMPILE, "-trigraphs", "-fsyntax-only", source], check=True)
    assert '"); exit' not in source.read_text()
