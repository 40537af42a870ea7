"""Converts PyTorch's own OpInfo samples: `python benchmarks/torch_ops.py [REGEX] [--decomposed]`.

It needs torch and expecttest. For each op that we translate, a few float32 samples (or else int64
or bool ones) go into one module. It matches if LiteRT gives PyTorch's answer for every sample.
"""

import argparse
import re
import warnings
from collections import Counter

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as trees

import tensorkiln
from tensorkiln.errors import TensorkilnError
from tensorkiln.frontends.torch.ops.registry import find
from tensorkiln.runtime.litert import LiteRT

UNDEFINED = r"empty|dropout|rand|rrelu|unpool"  # Their samples have no one answer.


class Samples(torch.nn.Module):
    def __init__(self, function, calls):
        super().__init__()
        self.function = function
        self.leaves, self.tree = trees.tree_flatten(calls)
        self.tensors = tuple(x.detach().clone() for x in self.leaves if torch.is_tensor(x))

    def forward(self, *tensors):
        fed = iter(tensors)
        leaves = [next(fed) if torch.is_tensor(x) else x for x in self.leaves]
        calls = trees.tree_unflatten(leaves, self.tree)
        results = trees.tree_leaves([self.function(*args, **named) for args, named in calls])
        return {f"y{n}": y for n, y in enumerate(results) if torch.is_tensor(y)}


def calls_of(info, dtype, count):
    """Returns samples that are spread over all of them, without those of empty tensors."""
    calls = [((x.input, *x.args), x.kwargs) for x in info.sample_inputs("cpu", dtype)]
    calls = [x for x in calls if all(t.numel() for t in trees.tree_leaves(x) if torch.is_tensor(t))]
    return [calls[n] for n in np.random.default_rng(0).permutation(len(calls))[:count]]


def outcome(info, options):
    wanted = (
        [getattr(torch, options.dtype)]
        if options.dtype
        else [torch.float32, torch.int64, torch.bool]
    )
    try:
        dtype = next(x for x in wanted if x in info.supported_dtypes("cpu"))
        model = Samples(info.op, calls_of(info, dtype, options.samples))
        right, program = model(*model.tensors), torch.export.export(model, model.tensors)
        program = program.run_decompositions() if options.decomposed else program
        assert right
    except Exception:
        return "not exported", ""
    try:
        converted = LiteRT(tensorkiln.convert(program, verify=False).to_bytes())
        got = converted({f"tensors_{n}": x.numpy() for n, x in enumerate(model.tensors)})
    except TensorkilnError as error:
        return "refused", str(error)[:300]
    for name, y in right.items():
        y = y.numpy(force=True)
        is_defined = np.isfinite(y)
        if got[name].shape != y.shape or got[name].dtype != y.dtype:
            return "wrong", f"{name} is {got[name].dtype}{got[name].shape}"
        if not np.allclose(got[name][is_defined], y[is_defined], 1e-3, 1e-4):
            return "wrong", f"{name}: {got[name].ravel()[:6]}, not {y.ravel()[:6]}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--decomposed", action="store_true")
    parser.add_argument("--dtype")
    parser.add_argument("--samples", type=int, default=6)
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for info in op_db:
        name = info.aten_name or info.name.removeprefix("nn.functional.").replace(".", "_")
        is_ours = any(find(f"aten.{name}", x)[0] for x in ("", "default", "dim", "src", "self"))
        is_ours |= info.name.startswith("nn.functional.") and not re.search("loss|entropy", name)
        if (
            is_ours
            and re.search(options.pattern, info.full_name)
            and not re.search(UNDEFINED, name)
        ):
            verdict, detail = outcome(info, options)
            counts[verdict] += 1
            if verdict != "right":
                print(verdict, info.full_name, detail, flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
