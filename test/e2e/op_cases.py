"""Small models that together use every op of the graph dialect, and random ones."""

import itertools
import random

import torch.nn.functional as F

from graphs import LETTERS, Graph
from masks import Dropping

TOLERANCE = 1e-4
# bf16 has 8 bits, and each case rounds to it about a dozen times in a row.
BF16_TOLERANCE = 12 * 2**-8


def functions(g):
    x = g.linear(g.input(5, 19), 35)
    positive = g.map("add", g.map("mul", x, x), g.constant(0.5))
    total = g.map("neg", x)
    smooth = ("exp", "expm1", "erf", "sin", "cos", "tanh", "sigmoid", "silu", "gelu", "gelu_tanh")
    for name in (*smooth, "relu"):
        total = g.map("add", total, g.map("mul", g.map(name, x), g.parameter(35, scale=0.3)))
    for name in ("log", "log1p", "sqrt", "rsqrt"):
        total = g.map("add", total, g.map("mul", g.map(name, positive), g.parameter(35)))
    return total


def arithmetic(g):
    a, b = (g.linear(g.input(3, 6), 10) for _ in range(2))
    rows = g.map("add", g.map("exp", g.parameter(3)), g.constant([1.0, 2.0, 3.0]))
    quotient = g.map("div", a, rows, spec="bsh,s->bsh")
    chosen = g.map("select", g.compare("gt", a, b), g.map("sub", quotient, b), g.parameter())
    ramp = g.map("mul", g.to_float(g.iota(10)), g.parameter(10, scale=0.1, frozen=True))
    clamped = g.map("min", g.map("max", chosen, g.map("add", b, ramp)), g.parameter(10))
    # A negative base with an even, an odd and a zero exponent; a base of zero; both trained.
    whole = g.map("pow", a, g.constant([float(i % 4) for i in range(10)]))
    powers = g.map("add", whole, g.map("pow", g.map("relu", b), g.map("exp", g.parameter(10))))
    steps = g.map("mul", g.map("floor", a), g.detach(b))
    return g.map("add", g.map("add", clamped, g.map("abs", steps)), g.map("tanh", powers))


def einsums(g):
    x = g.linear(g.input(6), 3, 4, 5)
    batched = g.einsum("bhij,hjk->bhik", x, g.parameter(3, 5, 7))
    scrambled = g.einsum("bhik,kch->bci", batched, g.parameter(7, 2, 3))
    swapped = g.einsum("oi,bci->bco", g.parameter(9, 4), scrambled)
    squared = g.einsum("bco,bdo->bcd", swapped, swapped)
    return g.einsum(
        "bcd,e->bcde", g.map("tanh", g.map("mul", squared, g.constant(0.01))), g.parameter(3)
    )


def reductions(g):
    x = g.linear(g.input(5, 6), 4, 7)
    top = g.reduce("max", "bshd->bsh", x)
    mean = g.reduce("mean", "bshd->bh", x)
    turned = g.reduce("sum", "bshd->bhs", x)
    return g.map("add", g.map("mul", top, mean, spec="bsh,bh->bsh"), turned, spec="bsh,bhs->bsh")


def rearrangements(g):
    x = g.linear(g.input(3, 5), 24)
    heads = g.map("copy", g.reshape(x, g.batch, 3, 4, 6), spec="bshd->bhsd")
    rows = g.linear(g.reshape(heads, g.batch * 4, 18), 10)
    shifted = g.slice(g.slice(rows, 1, 3, 10, fill=2.0), 1, -2, 15)
    wide = g.map("copy", g.slice(shifted, 1, 1, 6), spec="bd->brd", shape=(g.batch * 4, 2, 6))
    return g.reshape(wide, g.batch, 6, 8)


def rows(g):
    x = g.linear(g.input(3, 8), 21)
    normed = g.map("add", g.map("mul", g.norm("layer_norm", x), g.parameter(21)), g.parameter(21))
    return g.linear(g.softmax(g.norm("rms_norm", g.linear(normed, 13))), 5)


def tokens(g):
    table = g.parameter(11, 12)
    ids = g.input(7, below=11, sequence=True)
    x = g.map(
        "add", g.embedding(table, ids, frozen_row=3), g.embedding(g.parameter(9, 12), g.iota(7))
    )
    # Scaling the table first makes its gradient a tensor like any other.
    x = g.map("add", x, g.embedding(g.map("tanh", g.parameter(11, 12)), ids))
    return g.cross_entropy(g.einsum("bsh,vh->bsv", x, table), g.slice(ids, 1, 1, 7, fill=-100.0))


def attention(g):
    x, memory = g.input(9, 10, sequence=True), g.input(5, 10)
    cos, sin = (g.constant(g.draw((9, 8)).round(decimals=2).tolist()) for _ in range(2))
    q, k = g.rope(g.linear(x, 2, 3, 8), cos, sin), g.rope(g.linear(x, 2, 8), cos, sin)
    grouped = g.attention(q, k, g.linear(x, 2, 8), causal=True)
    queries = g.reshape(grouped, g.batch, 9, 3, 16)
    return g.attention(queries, g.linear(memory, 3, 16), g.linear(memory, 3, 16), causal=False)


def rotations(g):
    """Neighbours turn in the queries, and the keys' last pair has no second half."""
    x = g.input(9, 10, sequence=True)
    cos, sin = (g.constant(g.draw((9, 8)).round(decimals=2).tolist()) for _ in range(2))
    q, k = (g.rope(g.linear(x, 2, 8), cos, sin, stride) for stride in (1, 3))
    return g.attention(q, k, g.linear(x, 2, 5), causal=True)


def lookups(g):
    x = g.linear(g.input(7, 4, sequence=True), 6)
    counts = g.cumsum(g.input(7, below=2, sequence=True), 1)
    x = g.map("add", g.cumsum(x, 1), g.take("vh,bs->bsh", g.parameter(8, 6), counts))
    gathered = g.take("bvh,bih->bih", x, g.input(5, 6, below=7))
    last = g.take("bvh,b->bh", x, g.input(below=7))
    joined = g.map("mul", gathered, last, spec="bih,bh->bih")
    summed = g.scatter("bih,bi->bvh", g.linear(joined, 9), g.input(5, below=3), 3)
    # Two slices and a sum are a concatenation.
    return g.map("add", g.slice(summed, 2, 0, 15), g.slice(g.slice(x, 1, 0, 3), 2, -9, 15))


def convolutions(g):
    x = g.map("tanh", g.convolution(g.input(3, 11, 19), 4, (3, 3), padding=(1, 1)))
    x = g.convolution(x, 6, (2, 3), groups=2, stride=(2, 1), padding=(1, 2), dilation=(1, 2))
    x = g.convolution(g.map("tanh", x), 5, (3, 2), order="bhwo", stride=(2, 3), padding=(0, 1))
    # Channels last, causal along one dimension, and each channel on its own.
    weight = g.parameter(5, 3)
    lines = F.pad(x.tensor.flatten(0, 1).mT, (2, 0))
    y = F.conv1d(lines, weight.tensor[:, None], groups=5).mT.unflatten(0, x.shape[:2])
    return g.sliding(
        "convolution", "bhwc,cj->bhwc", [x, weight], y, along="w", taps="j", padding=[2]
    )


def pools(g):
    # After a ReLU and a broadcast, a window's maxima are often equal.
    x = g.map("relu", g.linear(g.input(3, 4), 9, 5))
    x = g.reshape(g.map("copy", x, spec="bchw->bchwr", shape=(*x.shape, 2)), g.batch, 3, 9, 10)
    x = g.map("add", x, g.map("sub", (nudge := g.parameter(9, 10)), g.detach(nudge)))
    x = g.max_pool(x, (3, 3), stride=(2, 1), padding=(1, 1))
    x = g.max_pool(g.map("neg", x), (2, 2), ceil_mode=True, stride=(1, 2), dilation=(1, 2))

    steps = {"stride": (1, 2), "padding": (1, 0)}
    taps = F.unfold(x.tensor, (3, 2), **steps).view(g.batch, 3, 3, 2, 4, 2)
    windows = g.sliding("windows", "bchw->bcijhw", [x], taps, along="hw", taps="ij", **steps)
    mean = g.reduce("mean", "bcijhw->bchw", windows)
    assert mean.tensor.allclose(F.avg_pool2d(x.tensor, (3, 2), **steps))
    odd = mean.tensor[:, :, 1::2]
    x = g.sliding(
        "windows", "bchw->bchw", [mean], odd, along="h", taps="_", stride=[2], padding=[-1]
    )

    # A transposed convolution.
    terms = g.einsum("bchw,coij->boijhw", x, weight := g.parameter(3, 2, 3, 3))
    spread = F.pad(terms.tensor[..., None, :, None], (0, 1, 0, 0, 0, 1)).flatten(-2).flatten(-3, -2)
    shifted = spread.new_zeros(g.batch, 2, 3, 3, 3, 3)
    for i, j in itertools.product(range(3), repeat=2):
        shifted[:, :, i, j] = F.pad(spread[:, :, i, j], (j, 1, i, 1))[..., 1:4, 1:4]
    back = {"padding": (-1, -1), "dilation": (-1, -1), "spacing": (2, 2)}
    terms = g.sliding("windows", "boijhw->boijhw", [terms], shifted, along="hw", taps="ij", **back)
    y = g.reduce("sum", "boijhw->bohw", terms)
    assert y.tensor.allclose(F.conv_transpose2d(x.tensor, weight.tensor, stride=2, padding=1))
    return y


CASES = [
    functions,
    arithmetic,
    einsums,
    reductions,
    rearrangements,
    rows,
    tokens,
    attention,
    rotations,
    lookups,
    convolutions,
    pools,
]


# The others compare values or cancel them, so that one rounding changes the answer.
BF16_CASES = [functions, einsums, rows, tokens, attention, rotations, lookups, convolutions]


def build(case, batch=4):
    g = Graph(batch)
    return g.finish(case(g))


def random_graph(seed, batch, mesh=None):
    """A chain of random ops on [batch, sequence, …] tensors of odd sizes, with skip connections.

    With a mesh, most values and some parameters are pinned to random shardings on it.
    """
    rng = random.Random(seed)
    g = Graph(batch, seed)
    if mesh:
        g.mesh(**mesh)

    def pin(x, may_be_partial=True):
        if not mesh or rng.random() < 0.3:
            return x
        # Each axis splits a dimension, or sums, or replicates.
        places = [""] * (len(x.shape) + 2)
        for axis in rng.sample(list(mesh), len(mesh)):
            places[rng.randrange(len(places))] += axis
        return g.pin(x, *places[:-2], partial=places[-2] if may_be_partial else "")

    def size():
        return rng.choice([2, 3, 4, 5, 6, 8, 9, 12])

    def indices(x):
        return LETTERS[: len(x.shape)]

    def skip(x):
        earlier = rng.choice(history)
        if earlier.shape[:-1] != x.shape[:-1] or earlier.tensor.equal(x.tensor):
            return x
        other = earlier if earlier.shape == x.shape else g.linear(earlier, x.shape[-1])
        return g.map(rng.choice(["add", "sub", "mul", "max"]), x, other)

    def transpose(x):
        order = "".join(rng.sample(indices(x)[1:], len(x.shape) - 1))
        return g.map("copy", x, spec=f"{indices(x)}->a{order}")

    def reduce(x):
        kept = indices(x).replace(rng.choice(indices(x)[1:]), "")
        spread = g.reduce(rng.choice(["sum", "mean", "max"]), f"{indices(x)}->{kept}", x)
        return g.map("add", x, spread, spec=f"{indices(x)},{kept}->{indices(x)}")

    def regroup(x):
        if len(x.shape) > 3:
            return g.reshape(x, *x.shape[:-2], x.shape[-2] * x.shape[-1])
        return g.linear(x, size(), size())

    def tied(x):
        weight = pin(g.parameter(x.shape[-1], size(), scale=0.4), may_be_partial=False)
        rows = indices(x)[:-1]
        hidden = g.map("tanh", g.einsum(f"{rows}i,ih->{rows}h", x, weight))
        return g.einsum(f"{rows}h,ih->{rows}i", hidden, weight)

    def attend(x):
        if len(x.shape) != 3:
            return x
        heads, group, width = rng.choice([1, 2, 3]), rng.choice([1, 2]), rng.choice([2, 4])
        keys, values = (g.linear(x, heads, width) for _ in range(2))
        y = g.attention(g.linear(x, heads, group, width), keys, values, rng.random() < 0.7)
        return g.einsum("bskgd,kgdh->bsh", y, g.parameter(heads, group, width, size(), scale=0.4))

    def look_up(x):
        if len(x.shape) != 3:
            return x
        rows = size()
        ids = g.input(x.shape[1], below=rows)
        return g.map("add", x, g.embedding(pin(g.parameter(rows, x.shape[2]), False), ids))

    steps = [
        attend,
        look_up,
        skip,
        skip,
        transpose,
        reduce,
        regroup,
        tied,
        g.softmax,
        lambda x: g.linear(x, size()),
        lambda x: g.norm(rng.choice(["layer_norm", "rms_norm"]), x),
        lambda x: g.map(rng.choice(["tanh", "gelu", "silu", "sin"]), x),
        lambda x: g.map(rng.choice(["add", "mul"]), x, g.parameter(x.shape[-1])),
        lambda x: g.slice(x, len(x.shape) - 1, rng.randint(-1, 1), size()),
    ]
    history = [g.linear(pin(g.input(max(3, size()), size(), sequence=True)), size())]
    for step in rng.choices(steps, k=rng.randint(6, 14)):
        history.append(pin(step(history[-1])))
    return g.finish(g.linear(g.linear(history[-1], size()), size()))


def random_image_graph(seed, batch, normalises):
    """A chain of random ops on [batch, channels, height, width] tensors of odd sizes."""
    rng = random.Random(seed)
    g = Dropping(batch, seed)

    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    def convolve(x):
        groups = rng.choice([n for n in (1, 1, 2, 3, x.shape[1]) if x.shape[1] % n == 0])
        steps = {"stride": pair(1, 2), "padding": pair(1, 2), "dilation": (1, rng.randint(1, 2))}
        size = rng.randint(1, 3), rng.randint(1, 2)
        return g.convolution(x, groups * rng.randint(1, 4), size, groups, **steps)

    def residual(x):
        y = g.convolution(g.map("tanh", x), x.shape[1], (3, 3), padding=(1, 1))
        return g.map("add", x, y)

    def pick(x):
        dim, spec = rng.choice([(1, "avcd,ab->abcd"), (2, "abvd,ac->abcd"), (3, "abcv,ad->abcd")])
        return g.take(spec, x, g.input(rng.randint(2, 5), below=x.shape[dim]))

    steps = [
        convolve,
        convolve,
        residual,
        pick,
        lambda x: g.max_pool(g.map("relu", x), pair(2, 3), stride=pair(1, 2), padding=(1, 1)),
        lambda x: g.cumsum(x, rng.randint(1, 3)),
        lambda x: g.dropout(x, 0.25),
        lambda x: g.map("add", x, g.parameter(x.shape[1]), spec="bchw,c->bchw"),
        *[lambda x: g.batch_norm(x)[0]] * (3 * normalises),
    ]
    x = convolve(residual(g.input(*pair(2, 6), rng.randint(3, 20), sequence=3)))
    for step in rng.choices(steps, k=rng.randint(4, 8)):
        x = step(x)
    # Enough layers for any pipeline.
    for _ in range(3):
        x = g.map("tanh", g.linear(x, rng.randint(2, 5)))
    return g.finish(x)
