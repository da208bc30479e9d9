"""What runs beside compute in an executable, and that the cost model foresees just that."""

import pytest

from harness import commands_of, kerf, kerf_json, write_json

JOB = "tiny-llama --batch 4 --seq 64 --dtype bf16"
COMPUTE = {"gemm", "attention", "attention_grad"}


def compiled(layout, cluster, stage=0):
    kerf(f"compile {JOB} --cluster {cluster} --layout {layout} -o model.kerf")
    return commands_of("model.kerf", stage)


def two_h100s(device):
    cluster = {"format": "kerf-cluster", "version": 1, "preset": "h100", "devices": 2}
    return write_json("slow.json", cluster | {"device": device})


def transfers_of(commands):
    """Each collective's kind, or `exchange`, and whether compute runs before its wait."""
    started, transfers = {}, []
    for kind, fields in commands:
        if kind in {"collective", "exchange"}:
            started[fields["token"]] = [fields.get("kind", kind), False]
        elif kind == "wait":
            transfers.append(tuple(started.pop(fields["token"])))
        elif kind in COMPUTE:
            for transfer in started.values():
                transfer[1] = True
    return transfers


@pytest.mark.parametrize(
    ("layout", "kinds"),
    [
        ("dp=4,zero=0", ["all_reduce"]),
        ("dp=4,zero=3", ["all_gather", "reduce_scatter"]),
        ("tp=4,scheme=2d", ["broadcast"]),
        ("pp=2,idle=2,schedule=gpipe", ["exchange"]),
        ("pp=2,idle=2,schedule=interleaved", ["exchange"]),
        ("pp=2,idle=2,schedule=zero-bubble", ["exchange"]),
    ],
)
def test_transfers_run_beside_compute(layout, kinds):
    last = 1 if layout.startswith("pp") else 0
    transfers = transfers_of(compiled(f"{layout},micro=1,recompute=none", "h100:4", last))
    for kind in kinds:
        assert transfers.count((kind, True)) >= 3


@pytest.mark.parametrize(
    "layout",
    ["sp=off,recompute=none", "sp=on,recompute=none", "sp=on,recompute=full"],
)
def test_the_cost_model_cuts_the_gemms_that_the_compiler_does(layout):
    # With launches so slow, the time in compute counts them.
    device = {"launch_time": "0.5 s"}
    cluster = two_h100s(device)
    gemms, seconds = [], []
    for overlap in (0, 2):
        pins = f"tp=2,micro=1,{layout},overlap={overlap}"
        gemms.append(sum(kind == "gemm" for kind, _ in compiled(pins, cluster)))
        plan = kerf_json(f"estimate {JOB} --cluster {cluster} --layout {pins}")
        seconds.append(plan["time"]["compute_seconds"])
    assert gemms[1] > gemms[0]
    assert 2 * (seconds[1] - seconds[0]) == pytest.approx(gemms[1] - gemms[0], abs=0.1)


@pytest.mark.parametrize("micro", [1, 4])
def test_the_cost_model_hides_the_sums_that_the_compiler_does(micro):
    # Sums so small all take the same time, and here they are hidden whole.
    device = {"launch_time": "0.5 s", "overlap_slowdown": 0}
    cluster = two_h100s(device)
    pins = f"tp=2,micro={micro},sp=off,recompute=none,overlap="
    blocking, overlapped = (
        kerf_json(f"estimate {JOB} --cluster {cluster} --layout {pins}{overlap}")["time"]
        for overlap in (0, 1)
    )
    hidden = [is_hidden for _, is_hidden in transfers_of(compiled(f"{pins}1", cluster))]
    share = 1 - overlapped["communication_seconds"] / blocking["communication_seconds"]
    assert share * len(hidden) == pytest.approx(sum(hidden), abs=0.5)
    assert sum(hidden) > len(hidden) / 3


def test_overlap_is_chosen_where_it_pays():
    def estimate(model, cluster, pins=""):
        job = f"{model} --cluster {cluster} --batch 4 --seq 4096"
        return kerf_json(f"estimate {job} --layout tp=4,sp=off{pins}")

    chosen = estimate("llama3-8b", "l40s:4")
    pinned = [estimate("llama3-8b", "l40s:4", f",overlap={n}") for n in (0, 1, 2, 4)]
    assert chosen["layout"]["overlap"] > 1
    assert chosen["step_seconds"] == min(plan["step_seconds"] for plan in pinned)
    assert len({plan["communication_bytes"] for plan in pinned}) == 1
    # A CPU's collectives take the core that would compute, and small ones are mostly latency.
    assert estimate("llama3-8b", "cpu:4")["layout"]["overlap"] == 0
    assert estimate("tiny-llama", "h100:4")["layout"]["overlap"] <= 1
