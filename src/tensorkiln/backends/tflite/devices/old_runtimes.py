"""An older LiteRT release as a target, so that the ops it lacks are rewritten into ops it has."""

from __future__ import annotations

from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.devices.target import Refusal, Target
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.dialects.tfl.releases import need_of
from tensorkiln.ir import Module, Op

# Only exact rewrites, the cheapest first.
_REWRITES = (
    *("multiply_rows", "matmul_by_layer", "split_groups", "expand_activation"),
    *("select_with_v1", "broadcast_by_tile", "drop_slice_masks", "merge_axes", "axis_by_axis"),
    *("stack_depth_in_channels", "convolve_spread_input", "split_by_slices", "pick_by_gathering"),
    *("cumsum_by_matrix", "resize_by_matrices"),
)


class _OldRuntime(Target):
    """A target whose name is the release."""

    def refusal(self, op: Op) -> Refusal | None:
        if not isinstance(op, tfl.TflOp) or (need := need_of(op)).is_met_by(
            parse_release(self.name)
        ):
            return None
        return Refusal(f"runtime {self.name} lacks {need.feature}")


def fit_to_runtime(module: Module, *, runtime_version: str) -> None:
    """Rewrites the ops that `runtime_version` lacks. Those that no rewrite helps stay."""
    fit(module, _OldRuntime(runtime_version, {}, rewrites=_REWRITES))
