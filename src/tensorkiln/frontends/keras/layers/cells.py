"""One time step of a recurrent layer, in two halves.

`project` needs no state, so it runs on the whole sequence before the loop. `step` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.frontends.keras.layers.activations import activate
from tensorkiln.frontends.keras.layers.convolution import convolve, geometry
from tensorkiln.frontends.keras.layers.core import matmul
from tensorkiln.frontends.keras.serialization import flatten
from tensorkiln.ir import Array, Declined

States = list[Expr]  # Of one cell; the first is also its output.


def _simple(cell: Layer, projected: Expr, h: Expr) -> States:
    return [activate(cell, projected + matmul(h, _recurrent_kernel(cell)))]


def _lstm(cell: Layer, projected: Expr, h: Expr, c: Expr) -> States:
    kernel = _recurrent_kernel(cell)
    recurrent = matmul(h, kernel) if h.rank == 2 else convolve(h, kernel, padding="same")
    admit, keep, candidate, show = b.split(projected + recurrent, 4, -1)
    c = _gate(cell, keep) * c + _gate(cell, admit) * activate(cell, candidate)
    return [_gate(cell, show) * activate(cell, c), c]


def _gru(cell: Layer, projected: Expr, h: Expr) -> States:
    """Runs a GRU cell. `reset_after` puts the reset gate after the matmul with h, not before."""
    kernel, gates = _recurrent_kernel(cell), 2 * _width(cell)
    x_keep, x_reset, x_candidate = b.split(projected, 3, -1)
    if cell.get("reset_after"):
        recurrent = matmul(h, kernel)
        if "bias" in cell.slots:
            recurrent = b.op(tf.BiasAdd, recurrent, cell.weight("bias")[1])
        h_keep, h_reset, h_candidate = b.split(recurrent, 3, -1)
        h_candidate = _gate(cell, x_reset + h_reset) * h_candidate
    else:
        h_keep, h_reset = b.split(matmul(h, kernel[:, :gates]), 2, -1)
        h_candidate = matmul(_gate(cell, x_reset + h_reset) * h, kernel[:, gates:])
    keep = _gate(cell, x_keep + h_keep)
    return [keep * h + (1 - keep) * activate(cell, x_candidate + h_candidate)]


# The function for one time step, and the numbers of gates and of states.
_CELLS: dict[str, tuple[Callable[..., States], int, int]] = {
    "SimpleRNNCell": (_simple, 1, 1),
    "GRUCell": (_gru, 3, 1),
    "LSTMCell": (_lstm, 4, 2),
    "ConvLSTMCell": (_lstm, 4, 2),
}


def _gate(cell: Layer, x: Expr) -> Expr:
    return activate(cell, x, "recurrent_activation")


def _width(cell: Layer) -> int:
    return int(cell["filters" if cell.kind == "ConvLSTMCell" else "units"])


def _kernel(cell: Layer, name: str, inputs: int | None) -> Array:
    window = cell.get("kernel_size", [])
    return cell.weight(name, (*window, inputs, _CELLS[cell.kind][1] * _width(cell)))


def _recurrent_kernel(cell: Layer) -> Array:
    return _kernel(cell, "recurrent_kernel", _width(cell))


def stacked_cells(cell: Layer) -> list[Layer]:
    cells = cell.layers if cell.kind == "StackedRNNCells" else [cell]
    for each in cells:
        if each.is_custom or each.kind not in _CELLS:
            raise Declined(f"its cell is a {each.kind}, which a composite cannot stand for")
    return cells


def project(cell: Layer, x: Expr) -> Expr:
    x, kernel = cell.floats(x), _kernel(cell, "kernel", x.shape[-1])
    y = matmul(x, kernel) if kernel.ndim == 2 else convolve(x, kernel, *geometry(cell))
    if "bias" not in cell.slots:
        return y
    rows = (2,) if cell.get("reset_after") else ()  # The second row is the recurrent matmul's.
    bias = cell.weight("bias", (*rows, kernel.shape[-1]))
    return b.op(tf.BiasAdd, y, bias[0] if rows else bias)


def state_widths(cells: list[Layer]) -> list[int]:
    return [_width(cell) for cell in cells for _ in range(_CELLS[cell.kind][2])]


def step(cells: list[Layer], projected: Expr, states: States) -> tuple[Expr, States]:
    """Returns the last cell's output and the new states of all. Each cell feeds the next."""
    updated: States = []
    for cell in cells:
        advance, _, count = _CELLS[cell.kind]
        own = advance(cell, projected, *states[len(updated) :][:count])
        cell.check_options()
        updated += own
        if cell is not cells[-1]:
            projected = project(cells[cells.index(cell) + 1], own[0])
    return own[0], updated


def _build(cell: Layer) -> None:
    cell.declare(kernel=True, recurrent_kernel=True, bias=cell.get("use_bias", True))
    cell.disregard("unit_forget_bias", "implementation")


@translates("StackedRNNCells", build=lambda cell: cell.add_layers("cells"))
@translates(*_CELLS, build=_build)
def one_step(cell: Layer, x: Expr, states: Any) -> Any:
    """Runs a cell that is called as a layer."""
    cells = stacked_cells(cell)
    return step(cells, project(cells[0], x), flatten(states))
