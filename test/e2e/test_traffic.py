"""What a device sends for the three products of Y = XA, against each scheme's formula."""

import json
from pathlib import Path

import pytest

from graph_check import SLOW_LINKS, check
from graphs import Graph

# Every grid divides these, and no two of the three matrices have the same size.
M, K, N = 72, 144, 216
# The loss and the gradient of X's scale are all-reduced, which sends each less than twice.
SCALARS = 4


def ring(devices, elements):
    return 2 * (devices - 1) * elements // devices


def summa(q, depth=1):
    return 3 * (q - 1) * (M * K // depth + K * N) // q**2 + ring(depth, K * N // q**2)


def cube(q):
    return 2 * (q - 1) * (M * K + K * N + M * N) // q**3


def elements_sent(layout, devices, mesh=None, x_axes=None, a_axes=None, y_axes=None):
    g = Graph(batch=M)
    if mesh:
        g.mesh(**mesh)

    def pin(value, axes):
        return g.pin(value, *axes.split(";")) if axes else value

    # A trained scale makes the gradient of X needed.
    x = pin(g.map("mul", g.input(K), g.parameter()), x_axes)
    a = pin(g.parameter(K, N, scale=K**-0.5), a_axes)
    g.finish(pin(g.einsum("mk,kn->mn", x, a), y_axes))
    # This also holds the bytes that the runtime counts to those of the plan.
    check(g, devices, f"tp={devices},micro={M},recompute=none,{layout}", links=SLOW_LINKS)
    return json.loads(Path("plan.json").read_text())["communication_bytes"] / 4


@pytest.mark.parametrize(
    ("a_axes", "x_axes", "y_axes", "formula"),
    [(";p", ";", ";p", ring(4, M * K)), ("p;", ";p", ";", ring(4, M * N))],
    ids=["column", "row"],
)
def test_1d_sends_one_all_reduce(a_axes, x_axes, y_axes, formula):
    sent = elements_sent("scheme=1d", 4, {"p": 4}, x_axes, a_axes, y_axes)
    assert formula <= sent <= formula + SCALARS


def test_1d_left_to_itself_sends_no_more():
    assert elements_sent("scheme=1d", 4) <= min(ring(4, M * K), ring(4, M * N)) + SCALARS


@pytest.mark.parametrize(
    ("layout", "devices", "formula"),
    [
        ("scheme=2d", 4, summa(2)),
        ("scheme=2d", 9, summa(3)),
        ("scheme=2.5d,depth=2", 8, summa(2, depth=2)),
        ("scheme=2.5d,depth=3", 12, summa(2, depth=3)),
        ("scheme=3d", 8, cube(2)),
    ],
)
def test_a_grid_sends_what_its_formula_says(layout, devices, formula):
    assert formula <= elements_sent(layout, devices) <= formula + SCALARS
