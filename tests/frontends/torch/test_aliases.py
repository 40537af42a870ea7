"""In-place ops: a write reaches every view of the same memory, and no copy."""

import pytest
import torch
from torch.nn import functional as F

from support.pytorch import FORMS, check


def writing(view_of):
    """Adds to `view_of(tensor)`, and returns the tensor and views taken before and after."""

    def function(x):
        base = x * 2
        earlier, view = base.transpose(0, 1)[1:], view_of(base)
        view.add_(torch.arange(view.size(-1)) + 1)
        return base + 0, earlier + 0, view + 0, base[0] + 0

    function.__code__ = function.__code__.replace(co_firstlineno=view_of.__code__.co_firstlineno)
    return function


VIEWS = [
    lambda x: x,
    lambda x: x[:, 1:3],
    lambda x: x[-1, :, ::2],
    lambda x: x.narrow(2, -3, 2),
    lambda x: x.permute(2, 0, 1)[2:4],
    lambda x: x.flatten(1)[:, 5:9],
    lambda x: x.reshape(-1, 3)[1],
    lambda x: x.mT.reshape(-1, 2),  # A copy.
    lambda x: x[..., :4].reshape(-1, 4),  # A view, though not contiguous.
    lambda x: torch.broadcast_tensors(x[0, 0] + 0, x)[1],
    lambda x: x.contiguous(),
    lambda x: x.mT.contiguous(),  # A copy.
    lambda x: x.to(torch.float32),
    lambda x: x.to(torch.float32, copy=True),
    lambda x: x.clone(),
    lambda x: x.detach().unsqueeze(0),
    lambda x: x.chunk(2, 2)[1],
    lambda x: x.unbind(2)[3],
    lambda x: x.diagonal(0, 1, 2),
    lambda x: F.dropout(x, training=False),
]


def assignments(x):
    y = torch.zeros_like(x)
    y[:, 0] = x[:, 1]
    y[0, 1:, 2] = 5
    y[..., torch.tensor([4, 1])] = x[..., :2]
    y[x > 1] = -1
    y[1].mul_(x[0]).relu_()
    y[:, -1].zero_()
    return y


def types_stay(x):
    counts, flags = (x * 3).int(), x > 0
    counts += (x * 2).long()
    counts[0] = x[1] * 4
    flags &= x < 1
    return counts, flags


def shape_changes_in_place(x):
    y = x + 1
    row = y[0]
    y.unsqueeze_(0).transpose_(1, 2).sub_(3)
    return y + 0, row + 0


def without_gradients(x):
    y = x + 1
    with torch.no_grad():
        y[0].neg_()
        row = y[1]
    with torch.autocast("cpu", enabled=False):
        row.mul_(2)
    return y


def tensors(batch, rows):
    return {"x": torch.randn(batch, rows, 6, generator=torch.Generator().manual_seed(0))}


@pytest.mark.parametrize("form", FORMS)
def test_writes_reach_views_and_not_copies(form, tmp_path):
    others = [assignments, types_stay, shape_changes_in_place, without_gradients]
    views = VIEWS if form == "default" else VIEWS[2:5]  # Decomposed, the writes are scatters.
    check([*map(writing, views), *others], tensors(2, 4), tmp_path, form)


def test_writes_at_other_sizes(tmp_path):
    cases = [*map(writing, VIEWS[1:5] + VIEWS[8:12]), assignments]
    check(cases, tensors(3, 4), tmp_path, "default", tensors(2, 5))
