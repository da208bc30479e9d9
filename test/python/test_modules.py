"""Modules as people write them, and what the export refuses."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.checkpoint import checkpoint

import kerf

from harness import refused
from matching import check_outputs, check_step, disturbed


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Function(nn.Module):
    """`body(self, x, y)`, with the parts that it is given."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, y=None):
        return self.body(self, x, y)


def text_of(folder):
    return Path(folder, "model.mlir").read_text()


def test_an_encoder_with_masks_and_a_tied_head():
    def body(self, x, y):
        causal = nn.Transformer.generate_square_subsequent_mask(x.shape[1]).isinf()
        hidden = self.words(x) + self.places[: x.shape[1]]
        hidden = self.encoder(hidden, mask=causal, src_key_padding_mask=x == 0)
        return F.cross_entropy(self.head(hidden).flatten(0, 1), y.flatten())

    layer = nn.TransformerEncoderLayer(12, 3, 20, dropout=0.0, batch_first=True)
    module = Function(
        body,
        words=nn.Embedding(11, 12, padding_idx=0),
        places=nn.Parameter(torch.randn(16, 12)),
        encoder=disturbed(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)),
        head=nn.Linear(12, 11),
    )
    module.head.weight = module.words.weight
    module.encoder.layers[0].linear1.requires_grad_(False)

    def inputs(rows, length):
        ids = torch.randint(1, 11, (rows, length))
        ids[0, 3:] = 0
        return {"x": ids, "y": torch.randint(11, (rows, length))}

    kerf.export(module, inputs(1, 6), "model")
    assert len(re.findall(r"graph.attention causal .* mask", text_of("model"))) == 2
    assert "graph.reshape" not in text_of("model")
    assert f'loc("encoder.layers.1.linear2"("{__file__}":' in text_of("model")
    assert load_file("model/model.safetensors").keys() == dict(module.named_parameters()).keys()
    check_step(module, inputs(4, 9), "model", "tp=2,pp=2,micro=2", flags="--seq 9")
    refused("plan model --cluster cpu:1 --seq 17", "--seq cannot be 17", "to 16")


def test_cross_attention_with_the_batch_second():
    def body(self, x, y):
        mixed, weights = self.attention(x, y, y)
        return {"loss": mixed[-1].square().sum() / x.shape[1], "weights": weights}

    module = Function(body, attention=disturbed(nn.MultiheadAttention(8, 2)))

    def inputs(rows, length):
        return {"x": torch.randn(length, rows, 8), "y": torch.randn(3, rows, 8)}

    kerf.export(module, inputs(2, 5), "model", batch={"x": 1, "y": 1})
    check_step(module, inputs(6, 7), "model", "dp=2,tp=2,micro=1", flags="--seq 7", rows=6)
    check_outputs(module, inputs(6, 7), "model", "dp=2", flags="--seq 7", rows=6)


def test_masks_are_fused_only_where_that_is_exact():
    def masks(length):
        query, key = torch.arange(length)[:, None], torch.arange(length)
        return [
            (key <= query) & (query - key < 3),
            torch.full((length, length), -1e9).triu(1),
            (key <= query) & (key > query - 12),
            # Causal but for one element, and one whose first query sees nothing.
            (key <= query) & ((key != 2) | (query != 4)),
            key < query,
        ]

    def body(self, x, y):
        q, k, v = self.projection(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return sum(
            F.scaled_dot_product_attention(q, k, v, m).sin().mean() for m in masks(x.shape[1])
        )

    module = Function(body, projection=nn.Linear(5, 24))
    kerf.export(module, {"x": torch.randn(2, 6, 5)}, "model")
    fused = re.findall(r"graph.attention (causal)? .* scale 0.5 ?(.*?) :", text_of("model"))
    assert fused == [("causal", "window 3"), ("causal", ""), ("causal", "")]
    check_step(module, {"x": torch.randn(2, 12, 5)}, "model", "tp=2", flags="--seq 12")
    # Beyond that, the third mask is causal no longer.
    refused("plan model --cluster cpu:1 --seq 13", "--seq cannot be 13", "to 12")


def test_attention_written_out_under_a_mask_from_the_checkpoint():
    def body(self, x, y):
        q, k, v = self.projection(x).chunk(3, -1)
        hidden = self.mask[:, : x.shape[1], : x.shape[1]] == 0
        return ((q @ k.mT).masked_fill(hidden, -torch.inf).softmax(-1) @ v).sin().mean()

    module = Function(body, projection=nn.Linear(5, 12))
    module.register_buffer("mask", torch.ones(1, 300, 300).tril())
    kerf.export(module, {"x": torch.randn(2, 6, 5)}, "model")
    # It is declared, so that it is saved, and nothing reads it.
    assert text_of("model").count("300x300") == 1
    check_step(module, {"x": torch.randn(2, 9, 5)}, "model", "cp=2", flags="--seq 9")


def test_a_convolutional_network_in_training_and_in_evaluation():
    layers = nn.Sequential(
        nn.Conv2d(1, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Dropout2d(0.2),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 6),
        nn.BatchNorm1d(6, momentum=0.3),
    )
    module = Function(
        lambda self, x, y: F.cross_entropy(self.layers(x), y), layers=disturbed(layers)
    )
    inputs = {"x": torch.randn(6, 1, 8, 8), "y": torch.randint(6, (6,))}
    before = {name: x.clone() for name, x in module.state_dict().items()}
    kerf.export(module, inputs, "model")
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    check_step(module, inputs, "model", "dp=3")

    module(**inputs)
    kerf.export(layers.eval(), {"input": inputs["x"]}, "evaluated")
    check_outputs(layers, {"input": inputs["x"]}, "evaluated", "tp=2")


def test_bags_and_a_recurrence_whose_length_is_fixed():
    def body(self, x, y):
        states, _ = self.recurrence(self.words(x))
        return (states[:, -1] * self.bags(x)).sum()

    parts = {"words": nn.Embedding(7, 4), "bags": nn.EmbeddingBag(7, 5)}
    module = Function(body, recurrence=nn.LSTM(4, 5, batch_first=True), **parts)
    kerf.export(module, {"x": torch.randint(7, (2, 3))}, "model")
    check_step(module, {"x": torch.randint(7, (4, 3))}, "model", "dp=2", flags="--seq 3")
    refused("plan model --cluster cpu:1 --seq 4", "--seq cannot be 4", "only for 3;")


def test_features_are_no_sequence_and_unused_parameters_stay():
    def body(self, x, y):
        # A size is the key of a dict, which no symbol can be.
        return self.head(self.table(x).flatten(1)).sum() * {3: 0.5}[x.shape[1]] / len(x)

    module = Function(body, table=nn.Embedding(7, 2), head=nn.Linear(6, 1), spare=nn.Linear(2, 2))
    kerf.export(module.double(), {"x": torch.randint(7, (2, 3))}, "model")
    assert "sequence" not in re.sub(r"loc\(.*", "", text_of("model"))
    check_step(module, {"x": torch.randint(7, (6, 3))}, "model", "dp=2")
    assert load_file("saved/model.safetensors").keys() == module.state_dict().keys()


def test_a_buffer_that_is_given_a_new_value():
    def body(self, x, y):
        hidden = self.layer(x)
        self.average = 0.5 * self.average + hidden.detach().mean(0)
        return (hidden - self.average).square().mean()

    module = Function(body, layer=nn.Linear(2, 3))
    module.register_buffer("average", torch.ones(3))
    kerf.export(module, {"x": torch.randn(2, 2)}, "model")
    assert module.average.tolist() == [1, 1, 1]
    check_step(module, {"x": torch.randn(6, 2)}, "model", "dp=2")


def test_a_batch_that_the_model_fixes_stays_fixed():
    module = Function(lambda self, x, y: self.layer(x).view(1, 3).sum(), layer=nn.Linear(2, 3))
    kerf.export(module, {"x": torch.randn(1, 2)}, "model")
    check_step(module, {"x": torch.randn(1, 2)}, "model", "dp=1")
    refused("plan model --cluster cpu:1 --batch 2", "--batch cannot be 2", "only for 1;")


def test_a_constant_without_values_becomes_an_input():
    def build():
        module = Function(
            lambda self, x, y: SimpleNamespace(loss=(self.layer(x) * self.scale).sum())
        )
        module.layer = nn.Linear(2, 3)
        module.register_buffer("scale", torch.tensor([1.0, 3.0, 2.0]), persistent=False)
        return module

    with torch.device("meta"):
        empty = build()
    x, real = torch.randn(4, 2), build()
    with pytest.warns(kerf.ExportWarning, match="inputs: scale$"):
        kerf.export(empty, {"x": x}, "model")
    executable = kerf.compile("model", "model.kerf", cluster="cpu:1")
    assert executable.plan.parameter_count == 9
    save_file(real.state_dict(), "weights")
    with pytest.raises(kerf.InputError, match="lacks 'scale'"):
        kerf.run(executable, weights="weights", inputs={"x": x})
    (step,) = kerf.run(executable, weights="weights", inputs={"x": x, "scale": real.scale})
    assert step.loss == pytest.approx(real(x).loss.item(), rel=1e-5)


def test_all_unsupported_ops_are_in_one_error():
    inner = Function(lambda self, x, y: x.sort().values)

    def body(self, x, y):
        unused = x.cummax(1)  # noqa: F841
        return self.first(self.second(x)).lgamma()[x > 0].sum() + torch.rand_like(x).sum()

    with pytest.raises(kerf.UnsupportedOpsError) as caught:
        kerf.export(
            Function(body, first=inner, second=Function(inner.body)), {"x": torch.ones(2, 3)}, "m"
        )
    assert [(op.name.split(".")[1], op.origin.module) for op in caught.value.ops] == [
        ("sort", "second"),
        ("sort", "first"),
        ("lgamma", ""),
        ("index", ""),
        ("rand_like", ""),
    ]
    line = inner.body.__code__.co_firstlineno
    assert f"in second ({__file__}:{line}), and in 1 more like it" in str(caught.value)
    assert not Path("m").exists()


def test_code_that_goes_around_autograd():
    def body(self, x, y):
        hidden = checkpoint(self.second, self.first(x), use_reentrant=True)
        # Neither write is in the history, so the gradient passes straight through.
        hidden = hidden + 1
        hidden.data.mul_(3)
        with torch.no_grad():
            hidden[:, 1:].clamp_(-1, 1)
        self.seen.data = self.seen + hidden.data.mean(0)
        return {"loss": (hidden * hidden.data).sin().mean()}

    first = nn.utils.parametrizations.spectral_norm(nn.Linear(2, 4))
    module = Function(body, first=first, second=nn.Linear(4, 3), seen=nn.Buffer(torch.ones(3)))
    kerf.export(module, {"x": torch.randn(4, 2)}, "model")
    check_step(module, {"x": torch.randn(4, 2)}, "model", "dp=1")


def test_a_layer_is_skipped_at_random_only_at_a_rate_of_zero():
    module = Function(lambda self, x, y: x if torch.rand([]) < y else x.sin())
    kerf.export(module, {"x": torch.ones(2), "y": 0.0}, "model")
    assert "graph.sin" in text_of("model")
    with pytest.raises(kerf.ExportError, match="a branch"):
        kerf.export(module, {"x": torch.ones(2), "y": 0.1}, "model")


def test_the_loss_of_a_tuple_is_the_scalar_that_has_a_gradient():
    module = Function(lambda self, x, y: (x.mean(), self.layer(x).sum()), layer=nn.Linear(2, 1))
    kerf.export(module, {"x": torch.ones(2, 2)}, "model")
    assert re.findall(r'graph.output "(.*?)"', text_of("model")) == ["output.0"]


def test_what_the_model_loses_is_not_lost_in_silence():
    class Straight(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.sign())
        backward = staticmethod(lambda context, gradient: gradient)

    def body(self, x, y):
        hidden = self.first(x)
        hidden.register_hook(torch.neg)
        return Straight.apply(self.second(hidden))

    module = Function(body, first=nn.Linear(2, 3), second=nn.Linear(3, 2))
    module.second.weight = nn.Parameter(module.first.weight.T)
    module.second.register_full_backward_hook(lambda *_: None)
    with pytest.warns(kerf.ExportWarning) as caught:
        kerf.export(module, {"x": torch.ones(2, 2)}, "model")
    assert [str(warning.message).partition(": ")[2] for warning in caught] == [
        "Straight, a hook on a tensor, a hook on second",
        "first.weight, second.weight",
    ]


@pytest.mark.parametrize(
    ("condition", "rows", "allowed"),
    [
        (lambda rows: rows % 8, 10, "9, 15"),
        (lambda rows: rows == 7, 2, "1, 6"),
        (lambda rows: rows > 1, 3, f"2, {2**31 - 1}"),
        (lambda rows: rows > 1, 1, "1, 1"),
    ],
)
def test_a_model_holds_for_the_batches_that_take_its_branch(condition, rows, allowed):
    module = Function(lambda self, x, y: x if condition(x.shape[0]) else -x)
    kerf.export(module, {"x": torch.ones(rows, 2)}, "model")
    assert f"graph.batch_range = array<i64: {allowed}>" in text_of("model")


def test_a_finite_bias_hides_nothing_in_a_row_that_is_all_padding():
    def body(self, x, y):
        return F.scaled_dot_product_attention(x, x, x, torch.where(y, -1e30, 0.0)[:, None])

    inputs = {"x": torch.randn(2, 3, 4), "y": torch.tensor([[1, 1, 1], [0, 0, 1]]).bool()}
    kerf.export(Function(body), inputs, "model")
    check_outputs(Function(body), inputs, "model")


def test_a_run_takes_the_example_and_a_state_dict_as_they_are():
    module = Function(lambda self, x, y: self.layer(x).sum() * y, layer=nn.Linear(2, 3))
    example = {"x": torch.randn(2, 4).T, "y": 2}
    kerf.export(module, example, "model")
    executable = kerf.compile("model", "model.kerf", cluster="cpu:1")
    (step,) = kerf.run(executable, weights=disturbed(module).state_dict(), inputs=example)
    assert step.loss == pytest.approx(module(**example).item(), rel=1e-5)
    with pytest.raises(kerf.InputError, match=r"^inputs: 'z' is not an input"):
        kerf.run(executable, inputs=example | {"z": example["x"].numpy()})


@pytest.mark.parametrize(
    ("body", "inputs", "options", "message"),
    [
        (None, (torch.ones(2),), {}, "must be a dict"),
        (None, {"z": torch.ones(2)}, {}, "do not fit Function.forward"),
        (None, {"x": [torch.ones(2)]}, {}, "'x' holds tensors"),
        (None, {"x": torch.ones(2)}, {"batch": {"z": 0}}, "batch names 'z'"),
        (None, {"x": torch.ones(2)}, {"sequence": {"x": 1}}, "which has rank 1"),
        (None, {"x": torch.ones(2)}, {"batch": 1}, "batch must be a dict"),
        (lambda self, x, y: x * 2654435761, {"x": torch.arange(2)}, {}, "have 32 bits"),
        (lambda self, x, y: x @ x[0, :2], {"x": torch.ones(2, 3)}, {}, "cannot trace Function"),
        (lambda self, x, y: None, {"x": torch.ones(2)}, {}, "no tensor"),
        (lambda self, x, y: {"loss": x}, {"x": torch.ones(2)}, {}, "must be a scalar"),
        (
            lambda self, x, y: x if x.sum() > 0 else -x,
            {"x": torch.ones(2)},
            {},
            r"test_modules.py:\d+: .* a branch",
        ),
    ],
)
def test_bad_requests(body, inputs, options, message, capfd):
    with pytest.raises(kerf.ExportError, match=message):
        kerf.export(Function(body), inputs, "model", **options)
    assert capfd.readouterr() == ("", "")
