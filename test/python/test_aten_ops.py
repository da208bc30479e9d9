"""The table of ATen ops: each entry's values and gradients against PyTorch's.

A case is a function of some trained tensors. One module holds a group of cases, because every
export and every compilation has its price.
"""

import math

import pytest
import torch
import torch.nn.functional as F

import kerf

from matching import check_outputs, check_step

# Each case has parameters of its own, and they are added to the rows of an input.
X, IMAGE = (6, 8), (4, 7, 6)


def changed(x, change):
    x = x.clone()
    change(x)
    return x


def through_a_view(x):
    x = x.clone()
    earlier = x[:, 1:4]
    x.transpose(1, 2)[:, 2].mul_(3)
    x.view(len(x), -1)[:, 5:20] += 1
    x.permute(2, 0, 1)[::3] = 0.5
    return earlier + 1


def without_gradients(x):
    with torch.no_grad():
        fixed = x.exp()
    return x * fixed * x.detach()


ELEMENTWISE = {
    "arithmetic": lambda x, n: (2 - x) * x / 3 + torch.add(x, x[:, :1], alpha=2) - 1 / (x * x + 1),
    "powers": lambda x, n: x**3 + (x * x + 1) ** -0.5 + (x.abs() + 1) ** 1.7 + 2**x + x.square(),
    "functions": lambda x, n: x.sin().cos().tanh().exp().log1p().sqrt().erf().expm1().log2().sinh(),
    "rounding": lambda x, n: x * (x.floor() + x.ceil() + (3 * x).round() + x.trunc() + x.sign()),
    "integers": lambda x, n: x[..., 0] * ((n - 3) // 2 + (n - 3) % 4 + (n - 3).fmod(2) + n.abs()),
    "clamps": lambda x, n: (
        x.clamp(-0.5, 0.7) + x.clamp(min=0) + x.minimum(x.flip(1)) + F.relu6(9 * x)
    ),
    "logic": lambda x, n: x.where((x > 0) & ~(x > 1) | (x < -1) ^ (n > 2)[..., None], -x),
    "gates": lambda x, n: F.glu(F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x) + F.mish(x)),
    "rectifiers": lambda x, n: F.leaky_relu(x) + F.elu(99 * x) + F.selu(x) + F.softplus(99 * x),
    "hard": lambda x, n: F.hardswish(x) + F.hardsigmoid(x) + F.logsigmoid(x) + F.softsign(x),
    "prelu": lambda x, n: F.prelu(x, torch.linspace(0, 1, 6)) + x.lerp(x * x, 0.3),
    "sizes": lambda x, n: x / x.shape[0] + x.numel() / 100,
    "no_grad": lambda x, n: without_gradients(x),
}

SHAPES = {
    "regroup": lambda x, n: x.reshape(-1, 4, 12).softmax(-1).transpose(1, 2).flatten(1).tanh(),
    "merged_rows": lambda x, n: x.flatten(0, 1).log_softmax(-1).view_as(x),
    "slices": lambda x, n: x[:, 1:-1, 1::2] * x[:, -4:, :4] + x[:, -1, None, 2:6],
    "cat": lambda x, n: torch.cat([x, x[:, :1] * 2, torch.ones_like(x[:, :2])], 1),
    "stack": lambda x, n: torch.stack(
        [a * b for a, b in zip(x.unbind(1), [1, 2] * 3, strict=True)], -1
    ),
    "two_batches": lambda x, n: torch.mul(*torch.cat([x, x + 1]).tanh().chunk(2)),
    "pads": lambda x, n: F.pad(x, (1, 2, -1, 1), value=3) + F.pad(x, (2, 1), mode="reflect"),
    "repeats": lambda x, n: x.repeat(1, 2, 1) * x.repeat_interleave(2, 1),
    "moves": lambda x, n: x.roll((2, -1), (1, 2)).movedim(1, 2).mT.flip(2).tril(1) + x.triu(),
    "windows": lambda x, n: x.unfold(2, 3, 2).sum(2) * x.diagonal(1, 1, 2)[..., None],
    "writes": lambda x, n: through_a_view(x),
    "masked_write": lambda x, n: changed(x, lambda y: y.__setitem__(y > 0.5, 0)),
}

REDUCTIONS = {
    "sums": lambda x, n: (
        x.sum(1) + x.tanh().prod(1) + x.mean((1, 2))[:, None] + x.mean(0).sum() + x.amin(1)
    ),
    "extremes": lambda x, n: x.max(1).values * x.argmin(1) + x.topk(3, 1).values.sum(1) + x.max(),
    "spread": lambda x, n: x.var(1) + x.std(1, unbiased=False) + x.var(0).sum(0) + x.logsumexp(1),
    "norms": lambda x, n: (
        F.normalize(x, dim=1) * x.norm(1, -1, True) + (0 * x).norm(dim=1)[:, None]
    ),
    "flags": lambda x, n: x * (x > 1).any(1, True) * (x > -2).all(2, True) + x.cumsum(1),
    "products": lambda x, n: x @ x.mT @ x @ x[0, 0] / 99 + torch.einsum("...ii->...i", x[..., :6]),
    "einsum": lambda x, n: torch.einsum("bij,bkl,bkj->bi", x, x.tanh(), x) / 9,
    "layer_norms": lambda x, n: F.layer_norm(x, X) + F.rms_norm(x, (8,)) + F.group_norm(x, 2),
    "gather": lambda x, n: (
        x.gather(2, n[..., None]) + x[torch.arange(len(x)), n[:, 0] - 3][:, None]
    ),
    "select": lambda x, n: x[:, [4, 0, 0]] + x.index_select(1, torch.tensor([1, 1, 5])),
    "scatter": lambda x, n: x.scatter(2, n[..., None], 2.0).scatter_add(
        2, n[..., None].expand_as(x), x
    ),
    "one_hot": lambda x, n: x * F.one_hot(n, 8),
}

WEIGHTS = torch.linspace(0.5, 2, 8)
LOSSES = {
    "cross_entropy": lambda x, n: F.cross_entropy(x.mT, n, ignore_index=2, label_smoothing=0.1),
    "weighted": lambda x, n: F.cross_entropy(
        x.flatten(0, 1), n.flatten(), WEIGHTS, label_smoothing=0.2
    ),
    "soft": lambda x, n: F.cross_entropy(x, x.softmax(1).roll(1, 1)),
    "unreduced": lambda x, n: F.cross_entropy(x.mT, n, reduction="none"),
    "nll": lambda x, n: F.nll_loss(x[:, 0].log_softmax(1), n[:, 0], WEIGHTS, ignore_index=3),
    "regression": lambda x, n: (
        F.mse_loss(x, x.flip(1)) + F.l1_loss(x, -x.flip(2), reduction="sum") / 99
    ),
    "robust": lambda x, n: F.smooth_l1_loss(x, x.flip(1)) + F.huber_loss(x, x.flip(2), delta=0.5),
    "logits": lambda x, n: F.binary_cross_entropy_with_logits(
        x, (x > 0.3).float(), pos_weight=WEIGHTS
    ),
    "binary": lambda x, n: F.binary_cross_entropy(x[..., 0].sigmoid(), (n > 2).float()),
    "kl": lambda x, n: F.kl_div(x.log_softmax(2), x.flip(1).softmax(2), reduction="batchmean"),
    "cosine": lambda x, n: F.cosine_similarity(x, x.flip(2), dim=2) + torch.cdist(x, -x)[:, 0],
    "contrastive": lambda x, n: F.cross_entropy(x[:, 0] @ x[:, 1].T, torch.arange(len(x))),
}


def kernel(x, *shape):
    return x.mean(0).flatten()[: math.prod(shape)].view(shape)


IMAGES = {
    "strided": lambda x, n: F.conv2d(
        x, kernel(x, 3, 4, 3, 2), kernel(x, 3), (2, 1), (1, 2), (1, 2)
    ),
    "grouped": lambda x, n: F.conv2d(x, kernel(x, 6, 2, 2, 3), padding="same", groups=2),
    "depthwise": lambda x, n: F.conv1d(x.flatten(2), kernel(x, 4, 1, 3), groups=4),
    "pointwise": lambda x, n: F.conv2d(
        F.conv2d(x, kernel(x, 1, 4, 1, 1)), kernel(x, 2, 1, 1, 1), stride=2
    ),
    "transposed": lambda x, n: F.conv_transpose2d(x, kernel(x, 4, 2, 3, 2), None, 2, 1, 1),
    "general": lambda x, n: torch.convolution(
        x, kernel(x, 4, 2, 2, 2), None, (2, 1), (1, 0), (1, 2), False, (0, 0), 2
    ),
    "general_transposed": lambda x, n: torch.convolution(
        x, kernel(x, 4, 1, 2, 2), None, (2, 1), (1, 0), (1, 2), True, (1, 0), 2
    ),
    "max_pool": lambda x, n: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
    "avg_pool": lambda x, n: F.avg_pool2d(x, 3, 2, 1, True, False) + F.avg_pool2d(x, 3, 2, 1, True),
    "adaptive": lambda x, n: F.adaptive_avg_pool2d(x, (3, 2)) + F.adaptive_max_pool2d(x, (1, 2)),
    "resized": lambda x, n: (
        F.interpolate(x, scale_factor=2) + F.interpolate(x, (14, 12), mode="bilinear")
    ),
    "shuffled": lambda x, n: F.pixel_shuffle(F.instance_norm(x), 2),
}


class Cases(torch.nn.Module):
    def __init__(self, cases, shape):
        super().__init__()
        self.cases = cases
        self.offsets = torch.nn.ParameterDict({f"{name}_": torch.randn(shape) for name in cases})

    def forward(self, x, n):
        results = {name: case(x + self.offsets[f"{name}_"], n) for name, case in self.cases.items()}
        return results | {"loss": sum(y.sin().mean() for y in results.values())}


GROUPS = {
    "elementwise": (ELEMENTWISE, X),
    "shapes": (SHAPES, X),
    "reductions": (REDUCTIONS, X),
    "losses": (LOSSES, X),
    "images": (IMAGES, IMAGE),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("group", GROUPS)
def test_values_and_gradients_at_another_batch(group):
    cases, shape = GROUPS[group]
    torch.manual_seed(0)
    module = Cases(cases, shape)

    def inputs(rows):
        return {"x": torch.randn(rows, *shape), "n": torch.randint(6, (rows, 6))}

    kerf.export(module, inputs(3), "model", sequence={"x": None, "n": None})
    # A case's gradient goes through the sine of its result, so it checks the values too.
    check_step(module, inputs(4), "model", "dp=2")
    if group == "shapes":
        check_outputs(module, inputs(4), "model")
