"""From a trace to a whole model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from kerf.errors import ExportError, UnsupportedOp, UnsupportedOpsError
from kerf.pytorch import arithmetic as f
from kerf.pytorch.declarations import Declarations, Held
from kerf.pytorch.graph import Graph, Node, NotExpressibleError, Source, in_order
from kerf.pytorch.interpreter import Interpreter, Missing
from kerf.pytorch.outputs import LOSS
from kerf.pytorch.parameter_views import absorb_views
from kerf.pytorch.resizing import can_resize
from kerf.pytorch.sizes import BATCH, SEQUENCE, NeedsFixedSizeError, Size
from kerf.pytorch.state import find_untied
from kerf.pytorch.tags import Tags
from kerf.pytorch.tracing import Trace
from kerf.pytorch.view import View


@dataclass
class Model:
    graph: Graph
    # Declarations, assignments to buffers, outputs and the loss.
    roots: list[Node]
    # What the weights' file holds.
    tensors: dict[str, torch.Tensor]
    # Where the model is not quite the module.
    warnings: list[str]

    def holds_for(self, tag: Any, size: int) -> bool:
        allowed = self.graph.ranges.get(tag)
        return allowed is not None and allowed.least <= size <= (allowed.most or size)


def translate(module: torch.nn.Module, trace: Trace) -> Model:
    """The model, following as many of the batch and the sequence as it can."""
    tags = Tags(trace)
    for free in ({BATCH, SEQUENCE}, {BATCH}, {SEQUENCE}):
        try:
            if free <= tags.free:
                return _translate(module, trace, tags, free)
        except (NeedsFixedSizeError, UnsupportedOpsError):
            # With a size fixed, more is constant, and any op of constants can be computed.
            continue
    return _translate(module, trace, tags, ())


def _translate(
    module: torch.nn.Module,
    trace: Trace,
    tags: Tags,
    free: Collection[Any],
    variable: Collection[str] = (),
) -> Model:
    graph = Graph({tag: size for tag, size in tags.written.items() if tag in free})
    sizes = {tag: tag if tag in free else sympy.Integer(n) for tag, n in tags.written.items()}
    interpreter = Interpreter(graph, {symbol: sizes[tag] for symbol, tag in tags.meaning.items()})
    declared = Declarations(module, trace, tags, interpreter, variable)
    slots = interpreter.run(trace.program.graph_module, declared.slots)

    changed = [held for held in declared.held.values() if held.changed]
    if constants := [held.stored.name for held in changed if held.is_constant]:
        return _translate(module, trace, tags, free, [*variable, *constants])
    results = [interpreter.read(slot) for slot in slots]
    values = (*results, *(held.slot.value for held in changed))
    if missing := [op for value in values if isinstance(value, Missing) for op in value.ops]:
        raise UnsupportedOpsError(tuple(dict.fromkeys(missing)))

    roots = [
        *declared.inputs,
        *(_assignment(held, interpreter.view(held.slot.value)) for held in changed),
        *map(_result, trace.results, map(interpreter.view, results)),
    ]
    nodes = dict.fromkeys(in_order(roots))
    if free and not can_resize(list(nodes), graph.written):
        raise NeedsFixedSizeError
    for tag, known in graph.ranges.items():
        graph.ranges[tag] = tags.allowed(tag, known)
    if not any(each.told for each in trace.inputs) and not _has_tokens(nodes, sizes.get(SEQUENCE)):
        for node in declared.inputs:
            node.attributes["tags"] = [tag for tag in node.attributes["tags"] if tag[0] != SEQUENCE]
    unknown = [node for node in nodes if node.op == "input" and node not in declared.inputs]

    absorb_views(roots)
    # What the model never reads is still counted, loaded and saved.
    roots += [held.node for held in declared.held.values() if held.node and held.node not in nodes]
    caveats = {
        "constants on the meta device have no values, so these are inputs": [
            node.attributes["name"] for node in unknown
        ],
        "torch.export keeps only the forward pass, so gradients ignore the backward of": sorted(
            trace.unseen.backwards
        ),
        "these share memory but read it differently, and will be trained apart": find_untied(
            held.stored for held in declared.held.values()
        ),
    }
    warnings = [f"{text}: {', '.join(names)}" for text, names in caveats.items() if names]
    return Model(graph, roots, declared.saved_tensors(), warnings)


def _has_tokens(nodes: Collection[Node], length: Size) -> bool:
    """Ids that are pooled or flattened before any product are a row's features, not a sequence."""
    return any(
        node.op in ("einsum", "convolution", "attention")
        and length in node.shape
        and Source.INPUT in node.source
        and (node.op != "einsum" or any(Source.INPUT not in x.source for x in node.operands))
        for node in nodes
    )


def _assignment(held: Held, value: View) -> Node:
    value.graph.origin = origin = value.node.origin
    if held.node is None or held.stored.kind != "buffer":
        reason = f"forward changes the parameter '{held.stored.name}'; only a buffer may change"
        raise UnsupportedOpsError([UnsupportedOp("a write in place", reason, origin)])
    return value.graph.add("assign", [held.node, f.convert(value, "f32").dense()], [], "f32")


def _result(name: str, value: View) -> Node:
    value.graph.origin = value.node.origin
    if name == LOSS:
        return value.graph.add("loss", [f.convert(value, "f32").reshape([]).dense()], [], "f32")
    try:
        node = f.convert(value, "i32" if value.element == "i1" else value.element).dense()
    except NotExpressibleError as error:
        raise ExportError(f"the result '{name}' cannot be written: {error}") from None
    return value.graph.add("output", [node], [], "f32", name=name)
