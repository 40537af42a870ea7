"""Fuzzes one reader with atheris: `python tools/fuzz.py READER [SEED...] [--seconds N]`.

Only a TensorkilnError other than InternalError may escape a reader, within a limit on time and
memory. The first input that fails in each new way is kept in build/fuzz/READER/, with its
traceback, and the run goes on. A later run continues from the corpus that is kept there.
"""

import argparse
import copy
import hashlib
import importlib
import json
import random
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import atheris

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
CPU_SECONDS = 5  # For one input.
MEMORY = 3 << 30


class Hang(BaseException):
    """Not an Exception, so that no reader can take it for a fault of the file."""


def mlir(given, folder):
    from tensorkiln import dialects, ir
    from tensorkiln.text import parse, print_module

    def read(data):
        module = parse(data.decode(errors="replace"))
        ir.verify(module)
        print_module(module)

    dialects.load_all()
    paths = [*given, *(ROOT / "tests/text/samples").glob("*.mlir")]
    return read, [path.read_bytes() for path in paths], None


def bundle(given, folder):
    """An input is one block of an index. Its checksums are made right, so that it is read."""
    from tensorkiln.formats import sstable
    from tensorkiln.formats.tensor_bundle import TensorBundle

    def sealed(block):
        return block + b"\0" + sstable.masked_crc32c(block + b"\0").to_bytes(4, "little")

    def handle(offset, size):
        return b"".join(bytes([n & 127 | 128, n >> 7 & 127 | 128, n >> 14]) for n in (offset, size))

    def block_of(entries):
        return b"".join(b"\0" + handle(len(k), len(v)) + k + v for k, v in entries) + bytes(4)

    def read(data):
        index = block_of([(b"~", handle(0, len(data)))])
        footer = handle(0, 0) + handle(len(data) + sstable.TRAILER_SIZE, len(index))
        table = sealed(data) + sealed(index) + footer.ljust(40, b"\0") + sstable.MAGIC
        for whole in (table, data + sstable.MAGIC):
            (folder / "variables.index").write_bytes(whole)
            tensors = TensorBundle(folder / "variables")
            for key in tensors.keys:
                tensors.read(key)

    class AnyChecksum:
        def __ne__(self, other):
            return False

    mock.patch("tensorkiln.formats.tensor_bundle.masked_crc32c", lambda *_: AnyChecksum()).start()
    paths, seeds = [ROOT / "examples/mnist/saved_model/variables/variables.index", *given], []
    for path in paths:
        seeds.append(block_of(sstable.read_table(path.read_bytes()).items()))
        for shard in path.parent.glob(f"{path.stem}.data-*"):
            (folder / f"variables{shard.suffix}").write_bytes(shard.read_bytes())
    return read, seeds, None


def tflite(given, folder):
    from support.tfl_cases import CASES, ELEMENTS, Graph
    from tensorkiln import ir
    from tensorkiln.backends.tflite.writer import export_tflite
    from tensorkiln.dialects import tfl
    from tensorkiln.frontends.tflite import import_tflite_bytes

    def read(data):
        module = import_tflite_bytes(data)
        ir.verify(module)
        export_tflite(module).to_bytes()

    seeds = [path.read_bytes() for path in given]
    for cls, builders in CASES.items():
        graph = Graph(ELEMENTS["qi8" if isinstance(cls.quant, tfl.Weighted) else "f32"])
        seeds.append(export_tflite(graph.finish(builders[-1](graph)).module).to_bytes())
    return read, seeds, None


def json_mutator(seeds):
    """Returns a mutator for inputs that are one byte and then JSON."""
    from support.mutation import mutate_entry

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        try:
            config = json.loads(data[1:])
            mutate_entry(config, rng)
        except (ValueError, TypeError, RecursionError):
            return rng.choice(seeds)[:max_size]
        changed = (data[:1] + json.dumps(config).encode())[:max_size]
        return changed if rng.random() < 0.9 else atheris.Mutate(changed, max_size)

    return mutate


def keras(given, folder):
    """An input is the number of a seed, whose weights it gets, and a configuration."""
    from tensorkiln.frontends import keras
    from tensorkiln.frontends.keras.serialization import parse_config

    def read(data):
        if data:
            saved = copy.copy(files[data[0] % len(files)])
            saved.config = parse_config(data[1:])
            with mock.patch.object(keras, "read_file", lambda path: saved):
                keras.import_keras(Path("model"))

    if not given:
        sys.exit("give some small .keras or .h5 files as seeds")
    with mock.patch(f"{keras.__name__}.files.parse_config", json.loads):
        files = [keras.read_file(path) for path in given]
    seeds = [bytes([n]) + json.dumps(saved.config).encode() for n, saved in enumerate(files)]
    return read, seeds, json_mutator(seeds)


def onnx(given, folder):
    """ONNX's node tests are the seeds, with each input after the first as a constant."""
    import numpy as np
    from onnx.backend.test.loader import load_model_tests
    from onnx.numpy_helper import from_array

    from tensorkiln import ir
    from tensorkiln.frontends.onnx import import_proto, model  # noqa: F401

    def read(data):
        ir.verify(import_proto(mock.Mock(SerializeToString=lambda: data)))

    seeds = [path.read_bytes() for path in given]
    for case in load_model_tests(kind="node"):
        graph, arrays = case.model.graph, case.data_sets[0][0]
        if all(isinstance(x, np.ndarray) for x in arrays) and "_expanded" not in case.name:
            graph.initializer.extend(map(from_array, arrays[1:], [x.name for x in graph.input[1:]]))
            seeds.append(case.model.SerializeToString())
    return read, [seed for seed in seeds if len(seed) < 4096], None


def pt2(given, folder):
    """An input is the number of a seed, whose weights it gets, and a program."""
    from tensorkiln import ir
    from tensorkiln.frontends import torch
    from tensorkiln.frontends.selection import Selection

    def read(data):
        try:
            archive = copy.copy(archives[data[0] % len(archives)])
            archive.program = json.loads(data[1:])
        except (IndexError, ValueError, RecursionError):
            return
        with mock.patch.object(torch, "Archive", lambda path: archive):
            ir.verify(torch.import_file(Path("model"), Selection()))

    if not given:
        sys.exit("give some small .pt2 files as seeds")
    archives = list(map(torch.Archive, given))
    seeds = [bytes([n]) + json.dumps(x.program).encode() for n, x in enumerate(archives)]
    return read, seeds, json_mutator(seeds)


def recipe(given, folder):
    from tensorkiln.quantize.recipe import Recipe

    importlib.import_module("tomllib")  # Now, while imports are instrumented.

    def read(data):
        path.write_bytes(data)
        first = Recipe.read(path)
        path.write_text(first.to_toml(), encoding="utf-8")
        assert Recipe.read(path).layers == first.layers
        first.of("net/conv_1")
        first.check_against(["net/conv_1", "dense"])

    path = folder / "recipe.toml"
    seed = Recipe("int8", {"net/conv_[0-9]*": "int4", "dense": "float16", "d?nse": "dynamic"})
    return read, [seed.to_toml().encode(), *(path.read_bytes() for path in given)], None


def huggingface(given, folder):
    """An input is the number of one of a folder's files, and what replaces that file's JSON."""
    from support.decoders import write_llama
    from tensorkiln.frontends import import_model

    importlib.import_module("tensorkiln.frontends.huggingface.reader")  # While instrumented.
    model = write_llama(folder / "model", rope_scaling={"rope_type": "yarn", "factor": 2})
    paths = [model / x for x in ("model.safetensors", "config.json", "tokenizer_config.json")]
    saved = [path.read_bytes() for path in paths]
    end = 8 + int.from_bytes(saved[0][:8], "little")

    def read(data):
        number, text = sum(data[:1]) % len(paths), data[1:]
        whole = text if number else len(text).to_bytes(8, "little") + text + saved[0][end:]
        try:
            paths[number].write_bytes(whole)
            import_model(model)
        finally:
            paths[number].write_bytes(saved[number])

    return read, [bytes([n]) + x for n, x in enumerate([saved[0][8:end], *saved[1:]])], None


def litertlm(given, folder):
    """An input is what precedes the tokenizer: the header and the metadata."""
    from support.decoders import write_llama
    from tensorkiln import convert
    from tensorkiln.formats.litertlm import ALIGNMENT, Container
    from tensorkiln.runtime.chat.conversation import Conversation, Sampler

    whole = convert(write_llama(folder / "model"), to="litertlm", verify=False).to_bytes()
    path, cut = folder / "model.litertlm", 512

    def read(data):
        parts = (x[:ALIGNMENT].ljust(ALIGNMENT, b"\0") for x in (data[:cut], data[cut:]))
        path.write_bytes(b"".join(parts) + whole[2 * ALIGNMENT :])
        Container(path).model()
        Conversation(Container(path), mock.Mock(context=512), Sampler()).stream("Hello")

    return read, [whole[:cut] + whole[ALIGNMENT : 2 * ALIGNMENT].rstrip(b"\0")], None


READERS = {
    reader.__name__: reader
    for reader in (mlir, bundle, tflite, keras, onnx, pt2, huggingface, litertlm, recipe)
}


def guarded(read, folder):
    from tensorkiln.errors import InternalError, TensorkilnError

    def interrupt(*_):
        raise Hang

    def attempt(data):
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            read(data)
        except (Exception, Hang) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            if isinstance(error, InternalError):
                error = error.__cause__
            elif isinstance(error, TensorkilnError):
                return
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if frame.filename.startswith(str(ROOT))][-1]
            kind = f"{type(error).__name__}-{Path(last.filename).stem}-{last.name.strip('<>')}"
            if not (folder / f"{kind}.input").exists():
                (folder / f"{kind}.input").write_bytes(data)
                (folder / f"{kind}.txt").write_text(traceback.format_exc(limit=-12))
                print(f"NEW FAILURE: {kind}", file=sys.stderr)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, interrupt)
    return attempt


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("seeds", nargs="*", type=Path, help="small, valid files to start from")
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    folder = ROOT / "build/fuzz" / options.reader
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["tensorkiln", "tomllib"]):
        read, seeds, mutate = READERS[options.reader](options.seeds, folder)
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    flags = [f"-max_total_time={options.seconds}", f"-artifact_prefix={folder}/", "-timeout=300"]
    flags += [f"-max_len={2 * max(2048, *map(len, seeds))}", "-print_final_stats=1"]
    mutator = {"custom_mutator": mutate} if mutate else {}
    atheris.Setup([sys.argv[0], str(corpus), *flags], guarded(read, folder), **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
