"""Reads from a trace which of its sizes are the batch and the sequence, and how far they vary."""

from pathlib import Path
from typing import Any

import sympy
import torch

from kerf.pytorch.sizes import BATCH, LARGEST, SEQUENCE, Range
from kerf.pytorch.tracing import Trace


class Tags:
    """What the trace's symbols stand for, and the conditions that it put on them."""

    def __init__(self, trace: Trace) -> None:
        placeholders = trace.program.graph.find_nodes(op="placeholder")
        examples = [
            node.meta["val"] for node in placeholders[len(placeholders) - len(trace.inputs) :]
        ]
        self.shape_env: Any = next((x.fake_mode.shape_env for x in examples), None)
        self.meaning: dict[Any, Any] = {}
        self.written: dict[Any, int] = {}
        self.of_input: dict[str, dict[Any, int]] = {each.name: {} for each in trace.inputs}
        stuck = set()
        for each, example in zip(trace.inputs, examples, strict=True):
            for tag, dim in each.tags.items():
                size = example.shape[dim]
                formula = size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
                is_tokens = example.dim() == 2 and not example.is_floating_point()
                if tag == SEQUENCE and not (each.told or is_tokens or formula.free_symbols):
                    continue
                self.of_input[each.name][tag] = dim
                self.written[tag] = each.example.shape[dim]
                if not formula.free_symbols:
                    stuck.add(tag)
                elif formula.is_Symbol and self.meaning.setdefault(formula, tag) != tag:
                    stuck.update((BATCH, SEQUENCE))
        self.free = self.written.keys() - stuck

    def allowed(self, tag: Any, known: Range) -> Range:
        """Those of the `known` sizes for which the trace holds."""
        environment = self.shape_env
        conditions = [guard.expr for guard in environment.guards if not _is_about_strides(guard)]
        for assertions in environment.deferred_runtime_asserts.values():
            conditions += [assertion.expr for assertion in assertions]
        for symbol in self.meaning:
            # A decomposition may have fixed what the trace itself left free.
            if environment.replace(symbol).is_number and self.meaning[symbol] == tag:
                return Range(self.written[tag], self.written[tag])
            bounds = environment.var_to_range[symbol]
            conditions.append(symbol >= bounds.lower)
            if isinstance(bounds.upper, sympy.Integer):
                conditions.append(symbol <= bounds.upper)
        replaced = (sympy.sympify(c.xreplace(environment.replacements)) for c in conditions)
        ours = {condition.xreplace(self.meaning) for condition in replaced}
        ours = {
            self._on_our_side(condition)
            for condition in ours
            if tag in condition.free_symbols and condition.free_symbols <= self.written.keys()
        }

        def holds(size: int) -> bool:
            binding = {key: sympy.Integer(n) for key, n in {**self.written, tag: size}.items()}
            return all(condition.xreplace(binding) for condition in ours)

        narrowed = known.narrowed(self.written[tag], holds)
        unbounded = known.most is None and narrowed.most == LARGEST
        return Range(narrowed.least) if unbounded else narrowed

    def _on_our_side(self, condition: Any) -> Any:
        """A range has no holes, so `size != 7` becomes `size < 7` or `size > 7`."""
        if not isinstance(condition, sympy.Ne):
            return condition
        below = condition.lhs < condition.rhs
        return below if below.subs(self.written) else condition.lhs > condition.rhs


def _is_about_strides(guard: Any) -> bool:
    """PyTorch asks whether two sizes differ in order to choose strides, which mean nothing here."""
    frame = guard.sloc.framework_loc
    file = str(getattr(frame, "filename", frame))
    return isinstance(guard.expr, sympy.Ne) and file.startswith(f"{Path(torch.__file__).parent}/")
