"""`kerf export`: what it prints meets each framework's own checks, which are restated here."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml

from harness import example, kerf, kerf_json, refused, write_json


def decoder(family, layers, heads, keys, width, vocabulary, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": 64 * heads,
        "num_attention_heads": heads,
        "num_key_value_heads": keys,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
    } | more


MODELS = {
    "even": decoder("llama", 12, 32, 8, 8192, 32000),
    "few keys": decoder("llama", 14, 24, 2, 6144, 50257, tie_word_embeddings=True),
    "odd width": decoder("llama", 9, 16, 16, 5462, 32002),
    "experts": decoder("mixtral", 4, 16, 4, 2048, 32000, num_local_experts=8),
}
SEQ = 1020


def job(model, devices=16, batch=32):
    write_json("model.json", MODELS[model])
    return f"model.json --cluster h100:{devices} --batch {batch} --seq {SEQ}"


# Each of these reads the text as its framework would, makes that framework's checks, and returns
# the layout that it would then run.


def megatron(text, model, ranks):
    script = text + 'printf "%s\\n" "${CUDA_DEVICE_MAX_CONNECTIONS-}" "${LAYOUT_ARGS[@]}"'
    connections, *words = subprocess.check_output(["bash", "-euc", script], text=True).splitlines()
    flags = {}
    for word in words:
        if word.startswith("--"):
            assert word[2:] not in flags
            flags[name := word[2:]] = True
        else:
            flags[name] = int(word) if word.isdigit() else word
    tp, pp, cp = (
        flags[f"{x}-parallel-size"] for x in ("tensor-model", "pipeline-model", "context")
    )
    ep, sp = flags.get("expert-model-parallel-size", 1), "sequence-parallel" in flags
    dp, rest = divmod(ranks, tp * pp * cp)
    micro_batches, left = divmod(flags["global-batch-size"], flags["micro-batch-size"] * dp)
    assert rest == left == 0
    assert flags["seq-length"] % ((2 * cp if cp > 1 else 1) * (tp if sp else 1)) == 0
    assert flags["num-attention-heads"] == model.num_attention_heads
    groups = flags[
        "num-query-groups" if "group-query-attention" in flags else "num-attention-heads"
    ]
    assert groups == model.num_key_value_heads
    assert model.num_attention_heads % tp == model.intermediate_size % tp == 0
    assert groups % tp == 0 or tp % groups == 0
    assert ("untie-embeddings-and-output-weights" in flags) != model.tie_word_embeddings
    if "num-experts" in flags:
        assert flags["num-experts"] == model.num_local_experts
        assert flags["num-experts"] % ep == 0
        assert ranks % (flags["expert-tensor-parallel-size"] * ep * pp) == 0
        assert sp or tp == 1

    layers, virtual = flags["num-layers"], flags.get("num-layers-per-virtual-pipeline-stage")
    if written := flags.get("pipeline-model-parallel-layout"):
        assert not virtual
        assert re.fullmatch(r"E(t\*\d+\|)+t\*\d+L", written)
        stages = list(map(int, re.findall(r"\d+", written)))
    else:
        stages = [virtual] * (layers // virtual) if virtual else [layers // pp] * pp
    assert sum(stages) == layers == model.num_hidden_layers
    assert len(stages) % pp == 0
    if len(stages) > pp:
        assert pp > (2 if "no-overlap-p2p-communication" in flags else 1)
        assert micro_batches % pp == 0

    fsdp = "use-megatron-fsdp" in flags
    zero = int("use-distributed-optimizer" in flags)
    if fsdp:
        zero = {"optim_grads": 2, "optim_grads_params": 3}[flags["data-parallel-sharding-strategy"]]
        assert flags["ckpt-format"] == "fsdp_dtensor"
    assert (connections == "1") == (tp * cp > 1 and not fsdp)
    assert zero > 0 or "overlap-param-gather" not in flags
    assert (sp and tp > 1) or not {"tp-comm-overlap", "sequence-parallel"} & set(flags)
    recompute = flags.get("recompute-granularity", "none")
    assert (
        ("recompute-method" in flags) == ("recompute-num-layers" in flags) == (recompute == "full")
    )
    is_block = flags.get("recompute-method") == "block"
    return {
        **{"dp": dp, "tp": tp, "pp": pp, "cp": cp, "ep": ep, "sp": sp, "zero": zero},
        **{"micro": flags["micro-batch-size"], "batch": flags["global-batch-size"]},
        "recompute": recompute,
        "kept": max(stages) - flags["recompute-num-layers"] if is_block else 0,
        "replicas": flags.get("num-distributed-optimizer-instances", 1),
        "stages": "/".join(map(str, stages)),
    }


def torchtitan(text, model, ranks):
    policies = {
        name: SimpleNamespace(Config=lambda word=word: word)
        for name, word in [("FullAC", "full"), ("SelectiveAC", "selective")]
    }
    modules = {"torchtitan.distributed.activation_checkpoint": SimpleNamespace(**policies)}
    with mock.patch.dict(sys.modules, modules):
        exec(text, names := {})
    config, older = (
        names["with_layout"](SimpleNamespace(parallelism=SimpleNamespace(), training=training))
        for training in (SimpleNamespace(), SimpleNamespace(local_batch_size=8))
    )
    axes, training = config.parallelism, config.training
    copies, shards = axes.data_parallel_replicate_degree, axes.data_parallel_shard_degree
    tp, pp = axes.tensor_parallel_degree, axes.pipeline_parallel_degree
    cp, ep = axes.context_parallel_degree, axes.expert_parallel_degree
    dp, sp = copies * shards, axes.enable_sequence_parallel
    assert dp * cp * tp * pp == ranks
    assert shards * cp * tp % ep == getattr(model, "num_local_experts", 1) % ep == 0
    assert model.num_attention_heads % tp == model.num_key_value_heads % tp == 0
    tokens, total = (
        training.num_tokens_per_microbatch_per_dp_rank,
        training.num_tokens_per_train_step,
    )
    assert tokens % ((tp if sp else 1) * (2 * cp if cp > 1 else 1)) == 0
    assert total % (tokens * axes.num_pp_microbatches * dp) == 0
    micro, batch = tokens / training.max_context_length, total / training.max_context_length
    assert older.parallelism.pipeline_parallel_microbatch_size == micro
    assert older.training.local_batch_size == micro * axes.num_pp_microbatches
    assert (older.training.global_batch_size, older.training.seq_len) == (batch, SEQ)
    layout = {"dp": dp, "tp": tp, "pp": pp, "cp": cp, "ep": ep, "sp": sp, "micro": micro}
    if pp > 1:
        assert training.disable_cuda_graphs is True
        assert not model.tie_word_embeddings
        parts, schedule = axes.module_fqns_per_model_part, axes.pipeline_parallel_schedule
        layers = [f"layers.{i}" for i in range(model.num_hidden_layers)]
        assert [x for part in parts for x in part] == ["tok_embeddings", *layers, "norm", "lm_head"]
        assert len(parts) % pp == 0
        assert (len(parts) > pp) == (schedule == "Interleaved1F1B")
        assert schedule != "1F1B" or axes.num_pp_microbatches >= pp
        layout["stages"] = "/".join(str(len(set(part) & set(layers))) for part in parts)
        layout["schedule"] = schedule.lower().replace("interleaved1f1b", "interleaved")
    if ep == 1 and shards > 1:
        layout["zero"] = {"never": 2, "always": 3}[axes.fsdp_reshard_after_forward]
        layout["replicas"] = copies
    return layout | {"batch": batch, "recompute": config.activation_checkpoint or "none"}


def deepspeed(text, model, ranks):
    config = json.loads(text)
    tp = config.get("tensor_parallel", {}).get("autotp_size", 1)
    ep = config.get("expert_parallel", {}).get("autoep_size", 1)
    micro, batch = config["train_micro_batch_size_per_gpu"], config["train_batch_size"]
    dp, rest = divmod(batch, micro * config["gradient_accumulation_steps"])
    pp, left = divmod(ranks, dp * tp)
    zero = config["zero_optimization"]["stage"]
    assert rest == left == getattr(model, "num_local_experts", 1) % ep == 0
    assert ("pipeline" in config) == (pp > 1)
    assert pp == 1 or zero <= 1
    assert tp == 1 or ep == 1
    return {"dp": dp, "tp": tp, "pp": pp, "ep": ep, "zero": zero, "micro": micro, "batch": batch}


def nanotron(text, model, ranks):
    config = yaml.safe_load(text)
    axes, tokens = SimpleNamespace(**config["parallelism"]), SimpleNamespace(**config["tokens"])
    dp, tp, pp, cp = axes.dp, axes.tp, axes.pp, axes.context_parallel_size
    assert dp * tp * pp * cp == ranks
    assert axes.expert_parallel_size == 1
    for size in ("num_attention_heads", "num_key_value_heads", "vocab_size", "intermediate_size"):
        assert getattr(model, size) % tp == 0
    sp = {"ALL_REDUCE": False, "REDUCE_SCATTER": True}[axes.tp_mode]
    assert sp or axes.tp_linear_async_communication is False
    assert cp == 1 or tokens.sequence_length % (2 * cp) == 0
    assert axes.pp_engine == "afab" or tokens.batch_accumulation_per_replica >= pp - 1
    assert config["optimizer"]["zero_stage"] <= 1
    return {
        **{"dp": dp, "tp": tp, "pp": pp, "cp": cp, "ep": 1, "sp": sp, "chunks": 1},
        "zero": config["optimizer"]["zero_stage"],
        "micro": tokens.micro_batch_size,
        "batch": dp * tokens.micro_batch_size * tokens.batch_accumulation_per_replica,
        "recompute": "full" if axes.recompute_layer else "none",
        "schedule": {"afab": "gpipe", "1f1b": "1f1b"}[axes.pp_engine],
    }


def dtensor(text, model, ranks):
    config = json.loads(text)
    copies, shards, tp = config["mesh"].values()
    assert copies * shards * tp == ranks
    assert model.num_key_value_heads % tp == 0
    if tp > 1:
        for name, placement in [("q_proj", "Shard(0)"), ("o_proj", "Shard(1)")]:
            assert (
                config["parameters"][f"model.layers.1.self_attn.{name}.weight"]["tp"] == placement
            )
    batch = copies * shards * config["micro_batch_size"] * config["micro_batches"]
    return {"dp": copies * shards, "tp": tp, "sp": config["sequence_parallel"], "batch": batch}


TARGETS = {each.__name__: each for each in (megatron, torchtitan, deepspeed, nanotron, dtensor)}


def check(target, model, text):
    plan = json.loads(Path("plan.json").read_text())
    layout = plan["layout"] | {"batch": plan["request"]["batch"]}
    layout["sp"] = layout["sp"] == "on"
    ranks = plan["cluster"]["devices"] - layout["idle"]
    found = TARGETS[target](text, SimpleNamespace(**MODELS[model]), ranks)
    assert found == {key: layout[key] for key in found}


def sweep(devices):
    """Short of memory, the search needs each of a framework's means."""
    return [(model, count, memory) for model in MODELS for count, memory in devices]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "jobs",
    [
        sweep([(6, "10GiB")]),
        pytest.param(
            sweep([(n, size) for n in (2, 12, 64) for size in ("10GiB", "80GiB")]),
            marks=pytest.mark.long,
        ),
    ],
)
def test_the_best_plan_for_a_framework_meets_its_checks(target, jobs):
    checked = 0
    for model, devices, memory in jobs:
        flags = f"{job(model, devices, 48)} --memory {memory} --framework {target} --top 1"
        result = subprocess.run(shlex.split(f"kerf plan {flags} -o plan.json"), capture_output=True)
        assert result.returncode == 0 or b"nothing fits" in result.stderr
        if result.returncode == 0:
            check(target, model, kerf(f"export plan.json --to {target}").stdout)
            checked += 1
    assert checked >= 0.75 * len(jobs)


# A model, a layout on 16 devices, and for each target that must refuse it, the part that it names.
NO_PP = {"dtensor": "no pp"}
LAYOUTS = [
    ("even", "dp=4,tp=4,micro=2", {}),
    ("even", "dp=8,tp=2,sp=on,zero=3", {"deepspeed": "sp=on", "nanotron": "zero=3"}),
    (
        "even",
        "dp=16,zero=2,replicas=2,recompute=full",
        {"deepspeed": "no replicas", "nanotron": "no replicas"},
    ),
    ("even", "dp=4,pp=4,schedule=gpipe", NO_PP | {"megatron": "gpipe", "deepspeed": "gpipe"}),
    (
        "even",
        "dp=4,pp=4,stages=2/4/4/2",
        NO_PP | {"deepspeed": "no stages", "nanotron": "no stages"},
    ),
    (
        "even",
        "dp=4,pp=2,cp=2,chunks=3,recompute=selective",
        NO_PP | {"deepspeed": "no cp", "nanotron": "interleaved"},
    ),
    (
        "even",
        "dp=8,pp=2,zero=1,recompute=full,kept=2",
        NO_PP | dict.fromkeys(["torchtitan", "deepspeed", "nanotron"], "no kept"),
    ),
    (
        "even",
        "dp=8,pp=2,zero=2",
        NO_PP | dict.fromkeys(["megatron", "deepspeed", "nanotron"], "zero=2"),
    ),
    (
        "even",
        "dp=4,pp=4,micro=4",
        NO_PP | dict.fromkeys(["torchtitan", "nanotron"], "micro-batches for pp=4"),
    ),
    ("even", "dp=4,tp=4,scheme=2d,micro=2", dict.fromkeys(TARGETS, "no scheme=2d")),
    ("even", "dp=4,tp=4,order=tp/dp", dict.fromkeys(TARGETS, "no order")),
    (
        "even",
        "dp=2,tp=8,sp=on",
        dict.fromkeys(TARGETS, "sequence of 1020") | {"deepspeed": "sp=on", "dtensor": None},
    ),
    ("few keys", "dp=4,tp=4", dict.fromkeys(TARGETS, "attention's keys") | {"megatron": None}),
    ("few keys", "dp=2,tp=2,pp=4", NO_PP | {"torchtitan": "tied", "nanotron": "vocabulary"}),
    ("odd width", "dp=4,tp=4", dict.fromkeys(["megatron", "nanotron"], "width of 5462")),
    ("experts", "dp=16,ep=8", dict.fromkeys(["nanotron", "dtensor"], "no ep")),
    (
        "experts",
        "dp=8,tp=2,ep=4",
        {"megatron": "only with sp=on", "deepspeed": "with tp", "nanotron": "ep", "dtensor": "ep"},
    ),
]


@pytest.mark.parametrize(("model", "layout", "refusals"), LAYOUTS)
def test_a_layout_is_exported_as_it_is_or_refused(model, layout, refusals):
    kerf(f"estimate {job(model)} --layout {layout} -o plan.json")
    for target in TARGETS:
        command = f"export plan.json --to {target}"
        if part := refusals.get(target):
            refused(command, part, f"kerf plan {job(model)} --framework {target}")
        else:
            check(target, model, kerf(command).stdout)


@pytest.mark.parametrize("cluster", ["h100:16 --network 2x100Gb/s --memory 9GiB", "mine.json"])
def test_the_command_of_a_refusal_plans_the_same_work(cluster):
    name = write_json("it's $(touch mine) `a` b.json", MODELS["even"])
    mine = {"format": "kerf-cluster", "version": 1, "name": "ours", "preset": "h100", "devices": 16}
    write_json("mine.json", mine)
    flags = f"--cluster {cluster} --batch 16 --seq 64 --dtype f32 --optimizer sgd --padded"
    first = kerf_json(f"estimate {shlex.quote(name)} {flags} --layout tp=16,scheme=2d -o plan.json")
    command = kerf("export plan.json --to nanotron", status=2).stderr.split("with: ")[1]
    # A preset is named by its flags, and only another cluster by the plan that holds it.
    assert ("--cluster h100:16 --network 2x100Gb/s --memory" in command) == (cluster != "mine.json")
    subprocess.run(["bash", "-c", command], check=True, capture_output=True)
    second = json.loads(Path("nanotron-plan.json").read_text())
    assert second["request"] == first["request"] | {"framework": "nanotron"}
    assert (second["model"]["name"], second["cluster"]) == (name, first["cluster"])
    assert not Path("mine").exists()
    assert "predicted for" not in kerf("export nanotron-plan.json --to nanotron").stderr


def test_json_has_the_settings_as_data_and_the_notes():
    framework = "megatron,overlap=off,grads=bf16"
    flags = f"{job('even', batch=7)} --layout dp=7,tp=2,idle=2 --framework {framework}"
    kerf(f"estimate {flags} -o plan.json")
    result = kerf("export plan.json --to megatron --json")
    settings = json.loads(result.stdout)
    assert (settings["ranks"], result.stderr) == (14, "")
    assert settings["notes"] == ["start 14 ranks; the plan leaves 2 devices idle"]
    assert settings["environment"] == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert settings["arguments"] == shlex.split(settings["text"])[3:-1]
    assert "--grad-reduce-in-bf16" in settings["arguments"]
    assert not [word for word in settings["arguments"] if re.search("overlap|stage|layout", word)]
    settings = kerf_json("export plan.json --to deepspeed")
    assert settings["config"] == json.loads(settings["text"])
    assert any(f"predicted for {framework}" in note for note in settings["notes"])


def test_what_no_layout_mends_is_refused():
    kerf(f"estimate {example('mlp')} --cluster cpu:2 --layout tp=2 -o plan.json")
    refused("export plan.json --to megatron", "its own transformers", "--to dtensor")
    assert kerf_json("export plan.json --to dtensor")["config"]["mesh"]["tp"] == 2
    kerf(f"estimate {job('even')} --layout dp=16 --mode forward -o plan.json")
    refused("export plan.json --to deepspeed", "--mode forward")


@pytest.mark.parametrize(
    ("edit", "fragment"),
    [
        ({"dp": 8}, "16 devices"),
        ({"micro": 3}, "divide the batch"),
        ({"stages": "11"}, "12 layers"),
        ({"stages": ""}, "12 layers"),
        ({"replicas": 3}, "replicas"),
        ({"ep": 2}, "experts"),
        ({"tp": 0}, "tp=0"),
    ],
)
def test_a_plan_that_was_edited_badly_is_refused(edit, fragment):
    plan = kerf_json(f"estimate {job('even')} --layout dp=16")
    write_json("plan.json", plan | {"layout": plan["layout"] | edit})
    refused("export plan.json --to megatron", "plan.json", fragment)


def test_bad_usage_is_refused():
    refused("export plan.json --to megatorn", "did you mean 'megatron'")
    refused("export plan.json", "--to")
    refused("export absent.json --to megatron", "absent.json")
    refused(f"export {write_json('config.json', MODELS['even'])} --to megatron", "format")
