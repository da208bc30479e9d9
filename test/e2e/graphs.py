"""Writes a model in the graph dialect while computing it with PyTorch, in f64."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

FUNCTIONS = {
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "sin": torch.sin,
    "cos": torch.cos,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "abs": torch.abs,
    "floor": torch.floor,
    "erf": torch.erf,
    "expm1": torch.expm1,
    "log1p": torch.log1p,
    "neg": torch.neg,
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "max": torch.maximum,
    "min": torch.minimum,
    "pow": torch.pow,
    "select": torch.where,
    "copy": torch.clone,
}
ELEMENTS = {torch.float64: "f32", torch.int64: "i32", torch.bool: "i1"}
LETTERS = "abcdefgh"


@dataclass
class Value:
    name: str
    tensor: torch.Tensor

    @property
    def shape(self):
        return list(self.tensor.shape)

    @property
    def type(self):
        return f"tensor<{''.join(f'{n}x' for n in self.shape)}{ELEMENTS[self.tensor.dtype]}>"


def aligned(tensor, indices, wanted):
    """The tensor with its dimensions where `wanted` has them, and size 1 elsewhere."""
    ordered = torch.einsum(f"{indices}->{''.join(i for i in wanted if i in indices)}", tensor)
    return ordered[tuple(slice(None) if i in indices else None for i in wanted)]


class Graph:
    def __init__(self, batch, seed=0):
        self.batch = batch
        self.random = torch.Generator().manual_seed(seed)
        self.lines, self.inputs, self.parameters = [], {}, {}
        self.functions, self.buffers = {}, {}
        self.loss = self.output = None

    def define(self, text, tensor):
        value = Value(f"%v{len(self.lines)}", tensor)
        self.lines.append(f"{value.name} = graph.{text.replace('RESULT', value.type)}")
        return value

    def op(self, head, operands, tensor, tail=""):
        names, types = (", ".join(getattr(v, key) for v in operands) for key in ("name", "type"))
        return self.define(f"{head} {names} {tail} : ({types}) -> RESULT", tensor)

    def draw(self, shape):
        return torch.randn(shape, generator=self.random).double()

    def input(self, *shape, below=None, sequence=False):
        shape = (self.batch, *shape)
        tensor = torch.randint(below, shape, generator=self.random) if below else self.draw(shape)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = tensor
        tag = f"sequence {int(sequence)}" if sequence else ""
        return self.define(f'input "{name}" batch 0 {tag} : RESULT', tensor)

    def parameter(self, *shape, scale=1.0, frozen=False):
        name = f"w{len(self.parameters)}"
        tensor = (self.draw(shape) * scale).float().double().requires_grad_(not frozen)
        self.parameters[name] = tensor
        return self.define(f'parameter "{name}" normal(1.0) {"frozen" * frozen} : RESULT', tensor)

    def buffer(self, *shape):
        name = f"b{len(self.buffers)}"
        tensor = self.buffers[name] = self.draw(shape).float().double().exp()
        return self.define(f'parameter "{name}" constant(1.0) buffer : RESULT', tensor)

    def assign(self, value, buffer):
        self.lines.append(f"graph.assign {value.name} to {buffer.name} : {value.type}")

    def call(self, layer, *operands):
        """Calls `layer(graph, *operands)`, which returns a list, as a function of the model."""
        arguments = [Value(f"%a{i}", value.tensor) for i, value in enumerate(operands)]
        outer, self.lines = self.lines, []
        results = layer(self, *arguments)
        body, self.lines = self.lines, outer
        given, returned = (", ".join(value.type for value in some) for some in (operands, results))
        signature = ", ".join(f"{value.name}: {value.type}" for value in arguments)
        body.append(f"return {', '.join(value.name for value in results)} : {returned}")
        self.functions[f"private @{layer.__name__}({signature}) -> ({returned})"] = body
        names = ", ".join(value.name for value in operands)
        return self.define_all(
            f"call @{layer.__name__}({names}) : ({given}) -> RESULT", [v.tensor for v in results]
        )

    def define_all(self, text, tensors):
        name = f"%v{len(self.lines)}"
        values = [Value(f"{name}#{i}", tensor) for i, tensor in enumerate(tensors)]
        types = f"({', '.join(value.type for value in values)})"
        self.lines.append(f"{name}:{len(values)} = {text.replace('RESULT', types)}")
        return values

    def constant(self, values):
        tensor = torch.tensor(values, dtype=torch.float64)
        return self.define(f"constant dense<{tensor.tolist()}> : RESULT", tensor)

    def mesh(self, **sizes):
        self.lines.append(f"graph.mesh {json.dumps(list(sizes))} {list(sizes.values())}")

    def pin(self, x, *dims, partial=""):
        """Each dimension's axes are a string of their letters."""
        lists = [f"{{{', '.join(axes)}}}" for axes in (*dims, partial)]
        tail = f"sum {lists[-1]}" if partial else ""
        return self.define(f"pin {x.name} [{', '.join(lists[:-1])}] {tail} : RESULT", x.tensor)

    def iota(self, size):
        return self.define("iota : RESULT", torch.arange(size))

    def map(self, name, *operands, spec=None, shape=None):
        tensors = [value.tensor for value in operands]
        if spec:
            given, wanted = spec.split("->")
            tensors = [
                aligned(t, i, wanted) for t, i in zip(tensors, given.split(","), strict=True)
            ]
        result = FUNCTIONS[name](*tensors)
        head = f'{name} "{spec}"' if spec else name
        return self.op(head, operands, result.expand(shape) if shape else result)

    def to_float(self, x):
        return self.op("copy", [x], x.tensor.double())

    def compare(self, predicate, a, b):
        return self.op(
            f"compare {predicate}", [a, b], getattr(torch, predicate)(a.tensor, b.tensor)
        )

    def einsum(self, spec, a, b):
        return self.op(f'einsum "{spec}"', [a, b], torch.einsum(spec, a.tensor, b.tensor))

    def linear(self, x, *shape):
        """Contracts the last dimension with a new parameter."""
        rows, columns = LETTERS[: len(x.shape) - 1], "uvw"[: len(shape)]
        weight = self.parameter(x.shape[-1], *shape, scale=x.shape[-1] ** -0.5)
        return self.einsum(f"{rows}k,k{columns}->{rows}{columns}", x, weight)

    def reduce(self, kind, spec, x):
        given, kept = spec.split("->")
        gone = [i for i in given if i not in kept]
        ordered = aligned(x.tensor, given, kept + "".join(gone))
        combine = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[kind]
        return self.op(
            f'reduce {kind} "{spec}"', [x], combine(ordered, tuple(range(-len(gone), 0)))
        )

    def reshape(self, x, *shape):
        return self.op("reshape", [x], x.tensor.reshape(shape))

    def slice(self, x, dim, start, size, fill=0.0):
        margin = size + abs(start)
        padded = F.pad(x.tensor.movedim(dim, -1), (margin, margin), value=fill)
        result = padded[..., margin + start : margin + start + size].movedim(-1, dim)
        return self.op("slice", [x], result, f"dim {dim} from {start} fill {fill}")

    def embedding(self, table, ids, frozen_row=None):
        tail = "" if frozen_row is None else f"frozen_row {frozen_row}"
        rows = F.embedding(ids.tensor, table.tensor, padding_idx=frozen_row)
        return self.op("embedding", [table, ids], rows, tail)

    def take(self, spec, x, positions):
        (table, named), result = spec.split("->")[0].split(","), spec.split("->")[1]
        (picked,) = set(table) - set(result)
        chosen = F.one_hot(positions.tensor, x.shape[table.index(picked)])
        rows = torch.einsum(
            f"{table},{named}{picked}->{result}", x.tensor, chosen.to(x.tensor.dtype)
        )
        return self.op(f'take "{spec}"', [x, positions], rows)

    def scatter(self, spec, rows, positions, size):
        (given, named), table = spec.split("->")[0].split(","), spec.split("->")[1]
        (picked,) = set(table) - set(given)
        chosen = F.one_hot(positions.tensor, size).double()
        sums = torch.einsum(f"{given},{named}{picked}->{table}", rows.tensor, chosen)
        return self.op(f'scatter "{spec}"', [rows, positions], sums)

    def cumsum(self, x, dim):
        return self.define(f"cumsum {x.name} dim {dim} : RESULT", x.tensor.cumsum(dim))

    def detach(self, x):
        return self.define(f"detach {x.name} : RESULT", x.tensor.detach())

    def sliding(self, name, spec, operands, result, **attributes):
        tail = " ".join(f"{key} {json.dumps(value)}" for key, value in attributes.items())
        return self.op(f'{name} "{spec}"', operands, result, tail)

    def convolution(self, x, outputs, size, groups=1, order="bohw", **steps):
        """From [batch, channels, height, width] to the result's indices in `order`."""
        batch, channels, *area = x.shape
        grouped = [groups, outputs // groups, channels // groups, *size]
        weight = self.parameter(*grouped[groups == 1 :], scale=math.prod(grouped[2:]) ** -0.5)
        y = F.conv2d(x.tensor, weight.tensor.view(outputs, *grouped[2:]), groups=groups, **steps)
        steps = {"along": "hw", "taps": "ij"} | steps
        if groups == 1:
            y = aligned(y, "bohw", order)
            return self.sliding("convolution", f"bchw,ocij->{order}", [x, weight], y, **steps)
        x = self.reshape(x, batch, groups, channels // groups, *area)
        split = y.unflatten(1, (groups, -1))
        split = self.sliding("convolution", "bgchw,gocij->bgohw", [x, weight], split, **steps)
        return self.reshape(split, *y.shape)

    def max_pool(self, x, size, ceil_mode=False, **steps):
        y = F.max_pool2d(x.tensor, size, ceil_mode=ceil_mode, **steps)
        return self.sliding("max_pool", "bchw->bchw", [x], y, along="hw", size=size, **steps)

    def batch_norm(self, x):
        """Of [batch, channels, …]: the result, the mean and the unbiased variance."""
        mean, variance = (torch.zeros(x.shape[1], dtype=torch.float64) for _ in range(2))
        y = F.batch_norm(x.tensor, mean, variance, training=True, momentum=1.0, eps=1e-2)
        spec = f"{LETTERS[: len(x.shape)]}->b"
        return self.define_all(
            f'graph.batch_norm "{spec}" {x.name} epsilon 1.0e-2 : ({x.type}) -> RESULT',
            [y, mean, variance],
        )

    def softmax(self, x):
        return self.op("softmax", [x], x.tensor.softmax(-1))

    def norm(self, kind, x):
        result = getattr(F, kind)(x.tensor, x.shape[-1:], eps=1e-2)
        return self.op(kind, [x], result, "epsilon 1.0e-2")

    def cross_entropy(self, logits, labels):
        losses = F.cross_entropy(logits.tensor.movedim(-1, 1), labels.tensor, reduction="none")
        return self.op("cross_entropy", [logits, labels], losses)

    def rope(self, x, cos, sin, stride=None):
        size = x.shape[-1]
        step = stride or size // 2
        pairs = torch.nn.functional.pad(x.tensor, (0, -size % (2 * step)))
        first, second = pairs.unflatten(-1, (-1, 2 * step)).chunk(2, -1)
        turned = torch.cat([-second, first], -1).flatten(-2)[..., :size]
        indices = LETTERS[: len(x.shape)]
        cosine, sine = (aligned(t.tensor, "b" + indices[-1], indices) for t in (cos, sin))
        result = x.tensor * cosine + turned * sine
        return self.op("rope", [x, cos, sin], result, f"stride {stride}" if stride else "")

    def attention(self, q, k, v, causal):
        heads = "kg"[: len(q.shape) - 3]
        scores = 0.3 * torch.einsum(f"bs{heads}d,btkd->b{heads}st", q.tensor, k.tensor)
        if causal:
            scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -math.inf)
        result = torch.einsum(f"b{heads}st,btkd->bs{heads}d", scores.softmax(-1), v.tensor)
        return self.op(
            "attention causal" if causal else "attention", [q, k, v], result, "scale 0.3"
        )

    def finish(self, y, penalty=None):
        """Outputs `y`, under a loss in which each of its elements has its own weight."""
        self.lines.append(f'graph.output "y" {y.name} : {y.type}')
        indices = LETTERS[: len(y.shape)]
        weighted = self.map("mul", y, self.input(*y.shape[1:]))
        squares = self.map("mul", self.map("add", weighted, y), y)
        loss = self.reduce("mean", f"{indices}->", squares)
        loss = self.map("add", loss, penalty) if penalty else loss
        self.lines.append(f"graph.loss {loss.name} : {loss.type}")
        loss.tensor.backward()
        self.loss, self.output = loss.tensor.item(), y.tensor.detach()
        return self

    def gradients(self):
        return {name: p.grad for name, p in self.parameters.items() if p.grad is not None}

    def save(self, folder):
        folder = Path(folder)
        folder.mkdir(exist_ok=True)
        functions = self.functions | {"@main()": [*self.lines, "return"]}
        (folder / "model.mlir").write_text(
            "".join(
                f"func.func {head} {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"
                for head, body in functions.items()
            )
        )
        for name, tensors in (("model", self.parameters | self.buffers), ("inputs", self.inputs)):
            narrow = {
                k: t.detach().float() if t.is_floating_point() else t for k, t in tensors.items()
            }
            save_file(narrow, folder / f"{name}.safetensors")
        return folder


def assert_tensors_close(actual, expected, tolerance):
    """Each tensor against its own largest element."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape, name
        error = (actual[name].float() - wanted).abs().max() / wanted.abs().max()
        assert error <= tolerance, name


def assert_matches(actual, expected, tolerance):
    """Each tensor against its own size, or against the others' if it is all but zero."""
    assert expected.keys() <= actual.keys()
    floor = 1e-2 * max(tensor.abs().max() for tensor in expected.values())
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape, name
        error = (actual[name].double() - wanted).abs().max() / max(wanted.abs().max(), floor)
        assert error <= tolerance, name
