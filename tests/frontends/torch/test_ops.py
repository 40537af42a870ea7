"""Each family of ATen ops against PyTorch, on seeded tensors. A failure names its case's line."""

import math

import pytest
import torch
from torch.nn import functional as F

from support.pytorch import FORMS, check

aten = torch.ops.aten


@torch.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
def experts(input: torch.Tensor, weight: torch.Tensor, offs: torch.Tensor) -> torch.Tensor:
    """The op that transformers registers for a mixture of experts."""
    return torch.cat([x @ w for x, w in zip(input.tensor_split(offs[:-1].long()), weight)])


experts.register_fake(lambda input, weight, offs: input.new_empty(len(input), weight.size(2)))


def seeded(batch=2, rows=4, height=7, width=6):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    def integers(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator)

    return {
        "x": normal(batch, rows, 6),
        "y": normal(batch, rows, 6),
        "p": normal(batch, rows, 6).sigmoid(),
        "v": normal(6),
        "s": normal(),
        "m": normal(6, 6),
        "i": integers(-9, 9, batch, rows, 6),
        "j": integers(1, 4, batch, rows, 6),
        "n": integers(-9, 9, 6).int(),
        "u": integers(0, 255, 6).to(torch.uint8),
        "k": torch.tensor([3, 0, 1]),
        "c": normal(batch, rows, 6) > 0,
        "d": normal(6) > 0,
        "image": normal(batch, 4, height, width),
        "volume": normal(batch, 4, 3, height, width),
        "w": normal(4, 4, 3, 3) / 4,
        "g": normal(4),
    }


ELEMENTWISE = [
    lambda x: (x.sin(), x.cos(), x.tan(), x.atan(), x.sinh(), x.cosh(), x.tanh(), x.asinh()),
    lambda x: (x.exp(), x.expm1(), x.exp2(), x.erf(), x.erfc(), x.sigmoid(), x.sinc(), x.frac()),
    lambda p: (p.log(), p.log2(), p.log10(), p.log1p(), p.sqrt(), p.rsqrt(), p.reciprocal()),
    lambda p: (p.acos(), p.asin(), p.atanh(), (p + 1).acosh(), p.logit(), p.logit(0.3), p.erfinv()),
    lambda x: (x.abs(), -x, x.sign(), x.floor(), x.ceil(), x.trunc(), x.round(decimals=1)),
    lambda i: ((i / 2).round(), i.abs(), i.sign(), i.floor(), ~i, i.square(), i.sin()),
    lambda x, v: (torch.add(x, v, alpha=2), torch.sub(x, v, alpha=3), 1 - x, x * v, x / v, 2 / x),
    lambda x, v: (x // v, x % v, x.fmod(v), x.div(v, rounding_mode="trunc"), x.atan2(v)),
    lambda i, j: (i // j, i % -j, i.fmod(j), i.div(j, rounding_mode="trunc"), i / j, i**2),
    lambda x, p: (x**2, x**3, p**0.5, p**-0.5, p**1.7, p**x, 2**x, x.hypot(p), x.xlogy(p)),
    lambda x, v: (x < v, x <= 0, x > v, x >= 0.5, x == x.flip(0), x != v, x.isclose(v, atol=1)),
    lambda c, d: (c & d, c | d, c ^ d, ~c, c + d, c * d, c == d, c > d, c.maximum(d)),
    lambda i, x: (i.logical_and(x), i.logical_or(i), i.logical_xor(x), i.logical_not()),
    lambda n: (n & 6, n | 3, n ^ 5, n << 2, n >> 1),
    lambda i, j: (i * 5**20 & i * 3**30, i * 5**20 | -j, i ^ j * 3**30, i << 40, i * 5**20 >> j),
    lambda x, v: (x.fmax(v), x.fmin(v), x.copysign(v)),
    lambda x, v: (x.clamp(-1, 0.5), x.clamp(max=v), x.clamp_min(0), x.clamp(1, 0), x.minimum(v)),
    lambda c, x, i: (torch.where(c, x, 0), torch.where(c, 1, i), torch.where(c, 1.5, 2)),
    lambda c, x, s: (x.masked_fill(c, -math.inf), x.masked_fill(c, s), x.lerp(s, 0.3)),
    lambda x, y: (x.addcmul(y, y, value=2), x.addcdiv(y, y.exp()), x.logaddexp(y)),
    lambda x, c: (x.masked_fill(c, math.inf).isinf(), x.masked_fill(c, math.nan).nan_to_num(2)),
]
PROMOTION = [
    lambda n, i, u: (n + i, n + 1, n + 0.5, n * i[0, 0, 0], u + n, u / 2, u * 0.5),
    lambda n, s, d: (n + s, d + 1, d * 2.5, d + n, n > 0.5, n == s, d > 0, n.clamp(0.5, 2.5)),
    lambda i, x: (i.float(), (x * 3).long(), x.bool(), i.to(x), x.type_as(i), torch.cat([i, x])),
    lambda i: i[0, :, 0].addmv(i[0], i[1, 0], beta=2.5, alpha=1.5),
    lambda n, d, u: (n.sum(), d.sum(), u.sum(), d.cumsum(0), n.prod(), n.sum(dtype=torch.float32)),
]
ACTIVATIONS = [
    lambda x: (F.relu(x), F.relu6(x * 5), F.hardtanh(x), F.gelu(x), F.gelu(x, approximate="tanh")),
    lambda x: (F.silu(x), F.mish(x), F.hardswish(x * 3), F.hardsigmoid(x * 3), F.logsigmoid(x)),
    lambda x: (F.elu(x, 0.7), F.selu(x), F.celu(x, 2), F.leaky_relu(x, 0.2), aten.elu(x, 1, 2, 3)),
    lambda x: (F.softplus(x), F.softplus(x, 2, 1), F.hardshrink(x), F.softshrink(x), F.glu(x)),
    lambda x: (F.celu(x), F.hardshrink(x, 1), F.softshrink(x, 0.2), F.silu(x + 1, inplace=True)),
    lambda x, image, g: (F.threshold(x, 0.1, 3), F.prelu(image, g), F.prelu(x, g[:1])),
    lambda x, s: (x.softmax(1), x.log_softmax(-1), s.softmax(0), F.dropout(x, training=False)),
]
REDUCTIONS = [
    lambda x: (x.sum(), x.sum((0, -1), True), x.mean(1), x.prod(2), x.amax((0, 1)), x.min()),
    lambda x: (x.max(1), x.min(-1, True), x.argmax(), x.argmin(1, True), x.aminmax(dim=0)),
    lambda c, i: (c.any(), c.all(1), i.any(-1, True), c.amax(0), i.count_nonzero(1)),
    lambda x: (x.var(), x.var(1, False), x.std((0, 2), correction=2), torch.var_mean(x, 1)),
    lambda x: (x.norm(), x.norm(1, 1), x.norm(math.inf, 0), torch.linalg.norm(x, 3, -1)),
    lambda x: (x.logsumexp(1), x.cumsum(1), x.cumprod(-1), x.diff(dim=1), F.normalize(x)),
    lambda x, i: (x.topk(2, 1), x.topk(3, largest=False), x.sort(1), i.sort(stable=True)),
    lambda x: x.histc(5, -1, 2),
    lambda x, s: (x.argsort(descending=True), x.median(1), x.kthvalue(2), s.sum(0), s.argmax()),
]
VIEWS = [
    lambda x: (x.view(-1, 3), x.flatten(1), x.unflatten(2, (-1, 2)), x[None].squeeze(0), x.mT),
    lambda x: (x.permute(2, 0, 1), x.transpose(0, -1), x.movedim(0, 2), x[0].T, x[0].t()),
    lambda x: (x[1:], x[:, -3:-1], x[..., ::4], x[-1], x[:, 1, None], x.narrow(2, -4, 2)),
    lambda x, v: (v.expand(2, -1), v.expand_as(x), x[:, :1].expand(-1, 3, -1)),
    lambda x: (x.split(4, 2), x.split([1, 5], -1), x.chunk(3, 2), x.unbind(2)[1]),
    lambda x: (x.unfold(2, 3, 2), x.tensor_split(4, 2), x.tensor_split([1, 3], 2)),
    lambda m: (m.diagonal(1), m.as_strided((2, 3), (7, 2), 1), m.T.as_strided((4,), (5,))),
]
ARRAYS = [
    lambda x, y: (torch.cat([x, y], 1), torch.stack([x, y], -1), torch.cat([x, x.new_zeros(0)])),
    lambda x: (x.repeat(2, 1, 1, 2), x.tile(2), x.repeat_interleave(2, 1), x.flip(0, 2)),
    lambda x: (x.roll(1, 1), x.roll((-1, 2), (0, 2)), x.roll(5), x.tril(1), x.triu(-1)),
    lambda x: (F.pad(x, (1, 2)), F.pad(x, (-1, 2, 1, -1), value=3), F.pad(x, (2, 1), "circular")),
    lambda image: [F.pad(image, (2, 1, 0, 1), mode) for mode in ("reflect", "replicate")],
    lambda image: (
        F.pad(image, (5, -1, 0, 1), "replicate"),
        F.pad(image, (2, -1, 0, 0), "reflect"),
    ),
    lambda image: (F.pixel_shuffle(image, 2), F.channel_shuffle(image, 2)),
    lambda image: F.pixel_unshuffle(image[..., :4, :4], 2),
    lambda v, g: (*torch.meshgrid(v, g, indexing="xy"), v.diag(1), torch.diag_embed(g, -1)),
    lambda x: (torch.zeros_like(x), x.new_ones(x.size(1)), torch.full((x.size(0), 2), 7)),
    lambda x: (torch.arange(x.size(1)), torch.arange(1, 2.1, 0.25), torch.eye(x.size(1), 3)),
    lambda j: (F.one_hot(j, 5), torch.linspace(-1, 1, 5), torch.full_like(j, 2.7)),
]
INDEXING = [
    lambda m, j, k: (F.embedding(j, m), m.index_select(1, k), m[k], m[:, -k], m[k, k], m.take(k)),
    lambda image, k: (image[:, k, :, k], image[:, k[:, None], k], image[0, :, k]),
    lambda x, j: (x.gather(1, j[:, :2, :5]), x.gather(-1, j)),
    lambda x, c, d: (x[c], x[..., d], c.nonzero(), x.masked_select(d)),
    lambda m, k, v: (m.index_put((k,), v), m.index_put((k // 2, k // 2), v[:3], accumulate=True)),
    lambda x, c, s: x.index_put((c,), s),
    lambda m, k: (m.index_add(1, k, m[:, :3]), m.index_copy(0, k, m[3:]), m.index_fill(1, k, 2)),
    lambda m, k: (m.scatter(1, k[None], m), m.scatter(0, k[:, None], 2.0)),
    lambda x, y, j: (x.scatter_add(2, j, y), x.scatter_reduce(1, j, y, "amax")),
    lambda x, y, j: [x.scatter_reduce(2, j, y, r, include_self=False) for r in ("mean", "prod")],
    lambda x, y: (x.slice_scatter(y[..., :2], 2, 1, 5, 2), x.select_scatter(y[0], 0, -1)),
    lambda x, v, i, k: (torch.bucketize(x, v.sort()[0]), torch.isin(i, k)),
]
FIXED_INDEXING = [
    lambda x, j, c: (x.take_along_dim(j[:1], 2), x.masked_scatter(c, x)),
    lambda m, j, k: [F.embedding_bag(j.flatten(), m, k.sort()[0], mode=r) for r in ("mean", "max")],
    lambda m, j, x: F.embedding_bag(
        j[0], m, None, mode="sum", per_sample_weights=x[0], padding_idx=2
    ),
]
SPECTRAL = [
    lambda x: (torch.fft.rfft(x, 8).abs(), torch.fft.fft2(x, norm="ortho").real),
    lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * 2, norm="forward"),
    lambda x, y: torch.view_as_real(torch.view_as_complex(x[..., :2]) * torch.polar(y, x)[..., 0]),
    lambda x: torch.stft(x.flatten(1), 8, 2, 6, torch.hann_window(6), return_complex=True).abs(),
]
MATMUL = [
    lambda x, m, v: (x @ m, x @ v, v @ m, v @ v, x @ x.mT, v.outer(v), m.mv(v)),
    lambda x, m, v: (F.linear(x, m, v), F.linear(v, m), v.addmm(m, m, beta=2, alpha=0.5)),
    lambda x, y: (x.bmm(y.mT), torch.baddbmm(x[..., :1], x, y.mT), torch.cdist(x, y)),
    lambda x, m: (torch.einsum("bij,jk,bik->b", x, m, x), torch.einsum("...j,kj", x, m)),
    lambda m, x: experts(m, x.mT, torch.tensor([2, 6], dtype=torch.int32)),
    lambda x, y, m: (torch.tensordot(x, m, 1), F.cosine_similarity(x, y), F.pdist(m)),
]
WINDOWS = [
    lambda image, w, g: (F.conv2d(image, w, g, 2, 1), F.conv2d(image, w[..., :2], padding="same")),
    lambda image, w: (F.conv2d(image, w[:, :2], groups=2), F.conv2d(image[0], w, dilation=(1, 2))),
    lambda image, w: (F.conv2d(image, w[:, :1], groups=4), F.conv1d(image[..., 0], w[..., 0])),
    lambda volume, w: F.conv3d(volume, w[:, :, None], padding=(0, 1, 1)),
    lambda image, w, g: F.conv_transpose2d(image, w, g, 2, 1, 1),
    lambda image, w: F.conv_transpose1d(image[..., 0], w[..., 0], None, 3, 2, groups=2, dilation=2),
    lambda image: (F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image, 2, ceil_mode=True)),
    lambda image: F.max_pool2d(image, 2, 1, 1, 2, return_indices=True),
    lambda image: (F.avg_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 3, 2, 1, True, False)),
    lambda image, x: (F.avg_pool2d(image, 3, 2, 1, divisor_override=2), F.avg_pool1d(x, 2)),
    lambda volume: (F.max_pool3d(volume, 2), F.avg_pool3d(volume, 2)),
    lambda image: (F.adaptive_avg_pool2d(image, 1), F.unfold(image, (2, 3), 1, 1, 2)),
]
FIXED_WINDOWS = [
    lambda image: (F.adaptive_avg_pool2d(image, (3, 2)), F.adaptive_max_pool2d(image, 4, True)),
    lambda image: F.fold(F.unfold(image, 3, padding=1), (7, 6), 3, padding=1),
    lambda image: F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2),
    lambda image: F.interpolate(image, scale_factor=1.3),
    lambda image: F.interpolate(image, scale_factor=(1.3, 0.6), mode="bilinear"),
    lambda image: F.interpolate(image, scale_factor=1.1, mode="bilinear"),
    lambda image: [
        F.interpolate(image, 4, mode=m, antialias=True) for m in ("bilinear", "bicubic")
    ],
]
RESAMPLING = [
    lambda image: (F.interpolate(image, scale_factor=2), F.interpolate(image, (5, 11))),
    lambda image: F.interpolate(image, (5, 11), mode="nearest-exact"),
    lambda image: [
        F.interpolate(image, 9, mode="bilinear", align_corners=a) for a in (True, False)
    ],
    lambda image: F.interpolate(image, (3, 8), mode="bicubic"),
    lambda x, volume: (
        F.interpolate(x, 9, mode="linear"),
        F.interpolate(volume, 4, mode="trilinear"),
    ),
    lambda image: F.grid_sample(image, image[..., :2], align_corners=False),
    lambda image: F.grid_sample(image, image[..., :2], "nearest", "border", True),
    lambda m: F.affine_grid(m[None, :2, :3], (1, 1, 3, 4), align_corners=False),
]
NORMS = [
    lambda x, v: (
        F.layer_norm(x, [6], v, v, 0.1),
        F.rms_norm(x, [6], v),
        F.rms_norm(x, [6], eps=1),
    ),
    lambda x: torch.native_layer_norm(x, [6], None, None, 0.1),
    lambda image, g: (F.group_norm(image, 2, g, g), F.instance_norm(image, weight=g)),
    lambda image, g: F.batch_norm(image, g, g.exp(), g, g),
    lambda image: (F.batch_norm(image, None, None, training=True), F.local_response_norm(image, 2)),
    lambda w, g: torch._weight_norm(w, g.view(4, 1, 1, 1)),
]
attend = F.scaled_dot_product_attention
ATTENTION = [
    lambda image: (attend(image, image, image), attend(image, image, image, scale=0.1)),
    lambda image: attend(image[:, :, :3], image, image, is_causal=True),
    lambda image: attend(image, image[:, :2], image[:, 2:], enable_gqa=True),
    lambda x, y: attend(x, y, y, x @ y.mT),
    lambda x, y: attend(x, y, y, (x @ y.mT > 0).tril(-1)),  # The first row sees nothing.
    lambda x, y: attend(x, y, y, torch.where((x @ y.mT > 0).tril(-1), 1.0, -math.inf)),
]
SIZES = [
    lambda x: (x * x.size(1), x / x.size(0), x * (x.size(1) / 2), x + x.numel() % 5),
    lambda x: (x[:, : x.size(1) // 2], x.reshape(x.size(0) * x.size(1), 6), x[:, x.size(1) - 1]),
    lambda x: (
        x * x.size(1) ** -0.5,
        x + torch.sym_max(x.size(0), 3),
        x * math.trunc(x.size(1) / 3),
    ),
    lambda x: (F.interpolate(x.mT, scale_factor=1.5), x.split(x.size(1) - 1, 1)),
    lambda x, s, k: (x * s.item(), x + k[0].item()),
]

FAMILIES = {name.lower(): cases for name, cases in list(globals().items()) if type(cases) is list}
DYNAMIC = [
    "reductions",
    "views",
    "arrays",
    "indexing",
    "windows",
    "resampling",
    "norms",
    "attention",
    "sizes",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", FAMILIES)
def test_ops_give_pytorchs_answers(family, form, tmp_path):
    check(FAMILIES[family], seeded(), tmp_path, form)


@pytest.mark.parametrize("family", DYNAMIC)
def test_ops_give_pytorchs_answers_at_other_sizes(family, tmp_path):
    check(FAMILIES[family], seeded(3, 5, 9, 8), tmp_path, "default", seeded(2, 7, 12, 7))
