"""Reads from a trace which of its sizes are the batch and the sequence, and how far they vary."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import Mod, PythonMod

from kerf.pytorch.sizes import BATCH, LARGEST, SEQUENCE, Range
from kerf.pytorch.tracing import Trace

# A remainder is followed through at most this many sizes on either side of the example's.
LONGEST_PERIOD = 4096


class Tags:
    """What the trace's symbols stand for, and the conditions that it put on them."""

    def __init__(self, trace: Trace) -> None:
        placeholders = trace.program.graph.find_nodes(op="placeholder")
        examples = [
            node.meta["val"] for node in placeholders[len(placeholders) - len(trace.inputs) :]
        ]
        self.shape_env: Any = next((x.fake_mode.shape_env for x in examples), None)
        self._unseen = trace.unseen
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
        # PyTorch asks whether two sizes differ in order to choose strides, which mean nothing here.
        conditions = [g.expr for g in environment.guards if not isinstance(g.expr, sympy.Ne)]
        conditions += self._unseen.branches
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
        written, holds = self.written[tag], self._test(tag, conditions)
        # Only a remainder makes a condition fail between two sizes for which it holds.
        periods = {
            condition: int(remainder.args[1])
            for condition in conditions
            for remainder in condition.atoms(Mod, PythonMod, sympy.Mod)
            if remainder.args[1].is_Integer
        }
        reach = min(math.lcm(*periods.values()), LONGEST_PERIOD)
        unbroken = known.unbroken(written, reach, self._test(tag, periods))
        narrowed = unbroken.narrowed(written, holds)
        least = max(narrowed.least, 1 if self._test(tag, self._unseen.own_branches)(1) else 2)
        unbounded = known.most is None and narrowed.most == LARGEST
        return Range(least, None if unbounded else narrowed.most)

    def _test(self, tag: Any, conditions: Iterable[Any]) -> Callable[[int], bool]:
        """Whether the conditions hold for a size of `tag`, with the other as it is written."""
        replaced = (sympy.sympify(c.xreplace(self.shape_env.replacements)) for c in conditions)
        ours = {
            self._on_our_side(condition)
            for condition in {condition.xreplace(self.meaning) for condition in replaced}
            if tag in condition.free_symbols and condition.free_symbols <= self.written.keys()
        }

        def holds(size: int) -> bool:
            binding = {key: sympy.Integer(n) for key, n in {**self.written, tag: size}.items()}
            return all(condition.xreplace(binding) for condition in ours)

        return holds

    def _on_our_side(self, condition: Any) -> Any:
        """A range has no holes, so `size != 7` becomes `size < 7` or `size > 7`."""
        if not isinstance(condition, sympy.Ne):
            return condition
        below = condition.lhs < condition.rhs
        return below if below.subs(self.written) else condition.lhs > condition.rhs
