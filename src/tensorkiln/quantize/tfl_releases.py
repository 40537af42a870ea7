"""Which quantized forms an older LiteRT release can run."""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.ir import Op, Quantized
from tensorkiln.quantize.recipe import Precision, Veto

PER_CHANNEL_DENSE = parse_release("2.17")  # The op's version does not tell older runtimes of it.


def older_runtime_veto(runtime_version: str) -> Veto:
    """Returns a veto on the integer kernels that `runtime_version` lacks."""

    def veto(op: Op, precision: Precision) -> str:
        if precision.activations is None or not isinstance(op, tfl.TflOp):
            return ""
        version = op.kernel.version_for(Quantized(precision.activations, 1.0))
        needed = parse_release(op.kernel.releases[version - 1])
        if isinstance(op, tfl.FullyConnected) and precision.per_channel:
            needed = max(needed, PER_CHANNEL_DENSE)
        is_too_new = needed[:2] > parse_release(runtime_version)[:2]
        return f"runtime {runtime_version} lacks its integer kernel" if is_too_new else ""

    return veto
