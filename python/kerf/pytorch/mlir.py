"""Writes a graph as the text of the graph dialect."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kerf.errors import Origin
from kerf.pytorch.graph import LETTERS, Node, in_order
from kerf.pytorch.sizes import Binding, Range, bind

# What stands between an op's name and its attribute dictionary, where that is not just its indices
# and operands. Fields are the op's attributes, and `x` is the list of its operands.
_SYNTAX = {
    "assign": "{x[1]} to {x[0]}",
    "compare": "{predicate} {indices} {operands}",
    "cross_entropy": "{operands}",
    "cumsum": "{operands} dim {whole_axis}",
    "detach": "{operands}",
    "dropout": "{operands} rate {rate}",
    "iota": "",
    "layer_norm": "{operands} epsilon {epsilon}",
    "loss": "{operands}",
    "output": "{name} {operands}",
    "reduce": "{kind} {indices} {operands}",
    "reshape": "{operands}",
    "rms_norm": "{operands} epsilon {epsilon}",
    "softmax": "{operands}",
}
_ONE_TYPE = ("cumsum", "detach", "dropout", "input", "iota", "parameter")
_SINKS = ("assign", "loss", "output")
# Written just before their first use.
_LEAVES = ("constant", "iota", "number", "parameter", "size")
_KEYWORDS = ("kind", "predicate")
# Optional clauses, in the order in which any op has them.
_CLAUSES = (
    *("along", "taps", "size", "stride", "padding", "dilation", "spacing", "fill"),
    *("frozen_row", "scale", "window", "dropout"),
)


def write_module(roots: Sequence[Node], written: Binding) -> str:
    inputs = [node for node in roots if node.op == "input"]
    ops = (node for node in in_order(roots) if node.op not in _LEAVES)
    writer = _Writer(written)
    nodes = in_order([*inputs, *sorted(ops, key=lambda node: node.order), *roots])
    lines = [f"  {line}\n" for line in map(writer.line, nodes) if line]
    return "".join(["func.func @main() {\n", *lines, "  return\n}\n"])


def _quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _location(origin: Origin) -> str:
    source = f"{_quoted(origin.file)}:{origin.line}:0" if origin.file else "unknown"
    return f"{_quoted(origin.module)}({source})" if origin.module else source


def _literal(value: Any, bits: int = 64) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if not isinstance(value, float):
        return str(value).lower()
    if not math.isfinite(value):
        return "0x" + struct.pack(">d" if bits == 64 else ">f", value).hex().upper()
    text = repr(value)
    return text if "." in text else text.replace("e", ".0e")


def _dictionary(entries: Iterable[tuple[str, str | None]]) -> str:
    text = ", ".join(f"{key} = {value}" for key, value in entries if value is not None)
    return f" {{{text}}}" if text else ""


class _Writer:
    def __init__(self, written: Binding) -> None:
        self.written = written
        self.names: dict[Node, str] = {}

    def type_of(self, node: Node) -> str:
        sizes = "".join(f"{bind(size, self.written)}x" for size in node.shape)
        return f"tensor<{sizes}{node.element}>"

    def line(self, node: Node) -> str | None:
        if node.op == "result":
            first = self.names[node.operands[0]]
            self.names[node] = first.replace("#0", f"#{node.attributes['index']}")
            return None
        location = f"loc({_location(node.origin)})"
        if node.op in _SINKS:
            return f"graph.{self._op(node)} : {self.type_of(node.operands[0])} {location}"
        text = f"graph.{self._op(node)} : {self._signature(node)} {location}"
        name = self.names[node] = f"%{len(self.names)}"
        if node.op == "batch_norm":
            self.names[node] = f"{name}#0"
            return f"{name}:3 = {text}"
        return f"{name} = {text}"

    def _signature(self, node: Node) -> str:
        result = self.type_of(node)
        if node.op in _ONE_TYPE or not node.operands:
            return result
        if node.op == "batch_norm":
            sizes = (node.shape[node.indices[0].index(c)] for c in node.attributes["kept"])
            statistic = self.type_of(Node(node.graph, "", (), tuple(sizes), "f32"))
            result = f"({result}, {statistic}, {statistic})"
        return f"({', '.join(map(self.type_of, node.operands))}) -> {result}"

    def _op(self, node: Node) -> str:
        node = _with_letters_in_order(node)
        op, attributes = node.op, node.attributes
        x = [self.names[operand] for operand in node.operands]
        match op:
            case "input":
                return self._input(node)
            case "parameter":
                return _parameter(node)
            case "number":
                return f"constant dense<{_literal(attributes['value'], 32)}>"
            case "constant":
                return f'constant dense<"0x{attributes["data"].hex().upper()}">'
            case "size":
                symbol = attributes["symbol"]
                return f'constant {{graph.follows = "{symbol}"}} dense<{self.written[symbol]}>'
            case "split":
                return f"reshape {x[0]}"
            case "slice":
                fill = f" fill {_literal(float(attributes['fill']))}" if attributes["fill"] else ""
                return f"slice {x[0]} dim {attributes['axis']} from {attributes['start']}{fill}"
            case "batch_norm":
                indices = f"{node.indices[0]}->{attributes['kept']}"
                return f'batch_norm "{indices}" {x[0]} epsilon {_literal(attributes["epsilon"])}'
        fields = {key: v if key in _KEYWORDS else _literal(v) for key, v in attributes.items()}
        clauses = "".join(
            f" {key} {fields[key]}" for key in _CLAUSES if attributes.get(key) is not None
        )
        if op == "attention":
            mask = f" mask {x[3]}" if len(x) > 3 else ""
            return f"attention {'causal ' * attributes['causal']}{', '.join(x[:3])}{mask}{clauses}"
        if op == "embedding":
            return f"embedding {', '.join(x)}{clauses}"
        if node.indices:
            fields["indices"] = f'"{",".join(node.indices[:-1])}->{node.indices[-1]}"'
            fields["whole_axis"] = str(node.indices[-1].find(node.whole))
        syntax = _SYNTAX.get(op, "{indices} {operands}")
        return f"{op} {syntax.format(x=x, operands=', '.join(x), **fields)}".rstrip() + clauses

    def _input(self, node: Node) -> str:
        attributes = node.attributes
        text = f"input {_quoted(attributes['name'])}"
        entries = [
            (key, _literal(attributes[key]))
            for key in ("default_input", "default_value")
            if attributes.get(key) is not None
        ]
        for symbol, dim in attributes.get("tags", ()):
            text += f" {symbol} {dim}"
            size = bind(node.shape[dim], self.written)
            allowed = node.graph.ranges.get(symbol, Range(size, size))
            if allowed.least > 1 or allowed.most:
                bounds = f"array<i64: {allowed.least}, {allowed.most or 2**31 - 1}>"
                entries.append((f"graph.{symbol}_range", bounds))
        return text + _dictionary(entries)


def _with_letters_in_order(node: Node) -> Node:
    """Names the result's indices a, b, c, …, and then the others."""
    used = "".join(dict.fromkeys("".join((*node.indices[-1:], *node.indices))))
    names = str.maketrans(used, LETTERS[: len(used)])
    attributes = {
        key: value.translate(names) if key in ("along", "taps", "kept") else value
        for key, value in node.attributes.items()
    }
    indices = tuple(own.translate(names) for own in node.indices)
    return replace(node, indices=indices, whole=node.whole.translate(names), attributes=attributes)


def _parameter(node: Node) -> str:
    attributes = node.attributes
    initializer, scale = attributes["initializer"]
    text = f"parameter {_quoted(attributes['name'])} {initializer}({_literal(scale)})"
    if attributes["kind"] != "trained":
        text += f" {attributes['kind']}"
    if node.shape != attributes["stored_shape"]:
        view = (_literal(attributes[key]) for key in ("stored_shape", "offset", "strides"))
        text += " of {} offset {} strides {}".format(*view)
    aliases = attributes["aliases"]
    return text + _dictionary([("aliases", _literal(aliases) if aliases else None)])
