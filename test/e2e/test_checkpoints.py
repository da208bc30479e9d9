"""A run that stops, for whatever reason, goes on from its last complete checkpoint."""

import functools
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from harness import TINY_GPT2, TINY_LLAMA, kerf, on_cpus, refused, write_json
from jobs import ON_THIS_HOST, await_condition, build_preload

SETTINGS = "--seed 3 --lr 0.0005 --warmup 2 --schedule cosine --decay-steps 40 --clip 1"


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """From a layout to an executable and its data. The model has dropout, a fused QKV and a tied
    head of 11 rows."""
    folder = tmp_path_factory.mktemp("compiled")
    config = write_json(folder / "config.json", TINY_GPT2 | {"n_layer": 2})
    np.save(folder / "ids.npy", np.random.default_rng(0).integers(11, size=83))

    @functools.cache
    def make(layout, flags=""):
        path = folder / f"{layout}{flags}.kerf".replace(" ", "")
        flags = flags if "--batch" in flags else f"{flags} --batch 4"
        kerf(f"compile {config} --seq 8 --dropout config {flags} {on_cpus(layout)} -o {path}")
        return f"{path} --data {folder}/ids.npy"

    return make


def losses_by_step(text):
    lines = [json.loads(line) for line in text.splitlines(keepends=True) if line.endswith("\n")]
    return {line["step"]: line["loss"] for line in lines}


def run(arguments):
    return losses_by_step(kerf(f"run {arguments} --json").stdout)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def state_of(folder):
    return Path(folder) / metadata_of(f"{folder}/model.safetensors")["state"]


def saved_step(folder):
    return int(metadata_of(state_of(folder))["step"])


@pytest.mark.parametrize(
    ("layout", "flags"), [("tp=2,pp=2,micro=2", ""), ("dp=2,zero=1", "--dtype bf16")]
)
def test_stopping_changes_no_bit(compiled, layout, flags):
    model = compiled(layout, flags)
    whole = run(f"{model} {SETTINGS} --steps 6 --save whole")
    first = run(f"{model} {SETTINGS} --steps 3 --save parts")
    # The settings come from the checkpoint.
    rest = run(f"{model} --steps 6 --resume parts --save parts")
    assert list(rest) == [4, 5, 6]
    assert first | rest == whole
    assert contents("parts") == contents("whole")


def test_a_run_goes_on_under_another_layout(compiled):
    whole = run(f"{compiled('dp=1')} {SETTINGS} --steps 4 --save whole")
    first = run(f"{compiled('tp=2,pp=2,micro=2')} {SETTINGS} --steps 2 --save first")
    rest = run(f"{compiled('dp=4,zero=3')} --steps 4 --resume first --save rest")
    assert first | rest == pytest.approx(whole, abs=1e-4)
    expected, found = (
        load_file(f"{folder}/model.safetensors") | load_file(state_of(folder))
        for folder in ("whole", "rest")
    )
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        # Adam moves a key's bias by its rounding errors alone.
        if not name.endswith("c_attn.bias"):
            assert np.linalg.norm(found[name] - tensor) <= 1e-4 * np.linalg.norm(tensor), name


def test_experts_go_on_under_other_layouts():
    experts = {"model_type": "mixtral", "num_hidden_layers": 1, "num_local_experts": 4}
    write_json("config.json", TINY_LLAMA | experts)
    np.save("ids.npy", np.random.default_rng(0).integers(53, size=200))

    def run_under(layout, flags):
        kerf(f"compile config.json --batch 4 --seq 8 {on_cpus(layout)} -o model.kerf")
        return run(f"model.kerf --data ids.npy {SETTINGS} {flags}")

    first = run_under("dp=2,ep=2,zero=1", "--steps 2 --save out")
    rest = run_under("tp=2,sp=on", "--steps 5 --resume out")
    assert first | rest == pytest.approx(run_under("dp=1", "--steps 5"), abs=1e-5)


def test_padding_is_not_saved(compiled):
    run(f"{compiled('tp=4')} --steps 2 --save cut")
    assert load_file("cut/model.safetensors")["transformer.wte.weight"].shape == (11, 48)
    assert load_file(state_of("cut"))["transformer.wte.weight.exp_avg_sq"].shape == (11, 48)
    assert run(f"{compiled('dp=1')} --resume cut --save whole") == {}
    assert contents("whole") == contents("cut")


@contextmanager
def started(command):
    with subprocess.Popen(
        shlex.split(command),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def family_of(pid):
    """The process and its descendants."""
    yield pid
    for task in Path(f"/proc/{pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            yield from family_of(int(child))


@pytest.mark.parametrize("kills", [5, pytest.param(50, marks=pytest.mark.long)])
def test_after_a_kill_the_last_checkpoint_resumes(compiled, kills):
    model, chance = compiled("dp=2,zero=1", "--dtype bf16"), random.Random(0)
    again = f"{model} {SETTINGS} --resume out --save out --save-every 1"
    losses, saved, half_written = [], 0, 0
    for _ in range(kills):
        with started(f"kerf run {again} --steps 1000000 --json") as process:
            first = process.stdout.readline()
            assert first, process.stderr.read()
            family = list(family_of(process.pid))
            time.sleep(chance.uniform(0, 0.05))
            # One rank or launcher, or all of them as in a crash.
            for pid in chance.choice([family, [chance.choice(family)]]):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            printed = losses_by_step(first + process.stdout.read())
            process.stderr.read()
        assert min(printed) == saved + 1
        saved = saved_step("out")
        assert saved >= max(printed) - 1
        losses += printed.items()
        half_written += any(Path("out").glob(".kerf-partial-*"))
    print(f"{half_written} of {kills} kills left a save half written; the last step was {saved}")
    losses += run(f"{again} --steps {saved + 1}").items()
    whole = run(f"{model} {SETTINGS} --steps {saved + 1} --save whole")
    assert set(losses) <= whole.items()
    assert contents("out") == contents("whole")


@pytest.fixture(scope="module")
def watching_the_disk(tmp_path_factory):
    """Runs one rank, and returns its status and its calls of fsync and rename."""
    library = build_preload("DiskCalls", tmp_path_factory.mktemp("library"))

    def watch(arguments, kill_at_call=0):
        variables = {
            "LD_PRELOAD": library,
            "KILL_AT_CALL": str(kill_at_call),
            "UCX_MEM_EVENTS": "no",
        }
        command = ["kerf-run", *shlex.split(arguments)]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        lines = [line.split() for line in result.stderr.splitlines()]
        calls = [words for words in lines if words[0] in ("fsync", "rename")]
        return result.returncode, [(call, *(Path(p).name for p in paths)) for call, *paths in calls]

    return watch


def test_each_file_is_synced_before_its_rename_and_the_model_comes_last(
    compiled, watching_the_disk
):
    status, calls = watching_the_disk(f"{compiled('dp=1')} --save out")
    renames = [i for i, call in enumerate(calls) if call[0] == "rename"]
    assert status == 0
    assert [calls[i][2] for i in renames] == [
        "config.json",
        state_of("out").name,
        "model.safetensors",
    ]
    for i in renames:
        assert (calls[i - 1], calls[i + 1]) == (("fsync", calls[i][1]), ("fsync", "out"))


def test_a_kill_at_each_point_of_a_save(compiled, watching_the_disk):
    run(f"{compiled('dp=1')} --save first")
    again = f"{compiled('dp=1')} --resume out --save out --steps"
    run(f"{compiled('dp=1')} --steps 3 --save whole")
    shutil.copytree("first", "out")
    _, calls = watching_the_disk(f"{again} 2")
    renamed = max(number for number, call in enumerate(calls, 1) if call[0] == "rename")
    most_states = 0
    for number in range(1, len(calls) + 1):
        shutil.rmtree("out")
        shutil.copytree("first", "out")
        assert watching_the_disk(f"{again} 2", number)[0] == -signal.SIGKILL
        assert saved_step("out") == (2 if number > renamed else 1)
        most_states = max(most_states, len(list(Path("out").glob("*.state"))))
        # The next save makes room before it writes: the disk may hold only two checkpoints.
        assert watching_the_disk(f"{again} 3", 2)[0] == -signal.SIGKILL
        assert list(Path("out").glob("*.state")) == [state_of("out")]
        assert watching_the_disk(f"{again} 3")[0] == 0
        assert contents("out") == contents("whole")
    assert most_states == 2


def test_a_full_disk_leaves_the_last_checkpoint(compiled):
    model = compiled("dp=2,zero=1", "--dtype bf16")
    run(f"{model} --steps 2 --save first")
    room = sum(map(len, contents("first").values())) * 19 // 10
    Path("disk").mkdir()
    mount = f"mount -t tmpfs -o size={room} none disk"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*private, mount], capture_output=True).returncode != 0:
        pytest.skip("a small disk needs a mount namespace, which is not allowed here")
    command = f"kerf run {model} --resume disk --save disk --save-every 1 --steps 9"
    result = subprocess.run(
        [
            *private,
            f"{mount}; cp first/* disk; {command}; status=$?; cp -r disk left; exit $status",
        ],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.count("error:") == 1
    assert "cannot write disk/model.safetensors: No space left on device" in result.stderr
    assert contents("left") == contents("first")
    assert list(run(f"{model} --resume left --steps 3")) == [3]


@pytest.mark.parametrize(
    ("launcher", "ranks", "send", "number"),
    [
        ("kerf run", 2, os.kill, signal.SIGTERM),
        ("kerf run", 2, os.killpg, signal.SIGINT),
        ("kerf-run", 1, os.kill, signal.SIGINT),
        (
            f"{ON_THIS_HOST} -n 2 kerf-run",
            2,
            os.kill,
            signal.SIGUSR1,
        ),
    ],
)
def test_a_signal_saves_and_stops(compiled, launcher, ranks, send, number):
    model = compiled("dp=1") if ranks == 1 else compiled("dp=2,zero=1", "--dtype bf16")
    with started(f"{launcher} {model} --steps 1000000 --save out --json") as process:
        first = process.stdout.readline()
        send(process.pid, number)
        last = max(losses_by_step(first + process.stdout.read()))
        assert f"saved step {last} in out" in process.stderr.read()
        assert process.wait() == 0
    assert saved_step("out") == last


def test_ctrl_c_spares_a_later_checkpoint(compiled):
    """As when one sees that --resume is missing."""
    model = compiled("dp=2,zero=1", "--dtype bf16")
    run(f"{model} --save out")
    path, later = "out/model.safetensors", f"training-999999-{'0' * 16}.state"
    state_of("out").rename(f"out/{later}")
    save_file(load_file(path), path, metadata_of(path) | {"state": later})
    before = contents("out")
    with started(f"kerf run {model} --steps 1000000 --save out --json") as process:
        first = process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        last = max(losses_by_step(first + process.stdout.read()))
        errors = process.stderr.read()
        assert process.wait() == 0
    assert "will replace the checkpoint of step 999999 in out" in errors
    assert f"saved step {last} in out/before-step-{last + 1}" in errors
    assert saved_step(f"out/before-step-{last + 1}") == last
    assert {name: Path("out", name).read_bytes() for name in before} == before


def test_a_run_whose_output_is_closed_saves_and_stops(compiled):
    """As when Ctrl-C ends the `tee` of `kerf run | tee log`."""
    model = compiled("dp=2,zero=1", "--dtype bf16")
    with started(f"kerf run {model} --steps 1000000 --save out") as process:
        process.stdout.readline()
        process.stdout.close()
        errors = process.stderr.read()
        assert process.wait() == 0, errors
    assert f"saved step {saved_step('out')} in out" in errors


def test_a_signal_does_not_wait_for_an_evaluation(compiled):
    with Path("endless.bin").open("wb") as file:
        file.truncate(2**36)
    flags = "--steps 9 --eval-data endless.bin --data-type uint8 --eval-every 2 --save out"
    with started(f"kerf run {compiled('dp=1')} {flags} --save-every 2") as process:
        await_condition(Path("out/model.safetensors").exists)
        process.terminate()
        assert process.wait(timeout=60) == 0
        assert "stopped by a signal after step 2" in process.stderr.read()
    Path("endless.bin").unlink()


def test_ranks_must_hold_the_same_tokens(compiled):
    executable = compiled("dp=2,zero=1", "--dtype bf16").split()[0]
    for folder, token in (("fresh", 1), ("stale", 2)):
        Path(folder).mkdir()
        np.save(f"{folder}/ids.npy", np.full(83, token))
    rank = f"kerf-run {executable} --data ids.npy"
    with started(f"{ON_THIS_HOST} -n 1 --wdir fresh {rank} : -n 1 --wdir stale {rank}") as process:
        assert "rank 1 has other tokens in ids.npy" in process.stderr.read()
        assert process.wait() == 2


def test_flags_overrule_the_checkpoint_with_a_note(compiled):
    model = compiled("dp=1")
    run(f"{model} --steps 2 --lr 0.5 --clip 0 --schedule cosine --save out")
    result = kerf(f"run {model} --resume out --steps 4 --lr 0.25 --weights unused --json")
    assert json.loads(result.stdout.splitlines()[0])["lr"] == pytest.approx(0.125)
    assert "--lr is 0.25 from here on; the checkpoint had 0.5" in result.stderr
    assert "the cosine now ends at step 4" in result.stderr
    refused(f"run {model} --resume out --steps 1", "--steps is 1", "after step 2")


def test_the_data_goes_on_from_its_row_unless_it_is_other_data(compiled):
    run(f"{compiled('dp=1')} --steps 2 --save out")
    run(f"{compiled('dp=1', '--batch 3')} --steps 3 --resume out --save out")
    assert metadata_of(state_of("out"))["rows"] == "11"
    np.save("other.npy", np.ones(83, int))
    executable = compiled("dp=1").split()[0]
    result = kerf(f"run {executable} --data other.npy --steps 4 --resume out --save out")
    assert "read from its start" in result.stderr
    assert metadata_of(state_of("out"))["rows"] == "4"


def test_a_damaged_file_is_named(compiled):
    model = compiled("dp=1")
    run(f"{model} --steps 2 --save out")
    resume = f"run {model} --resume out --steps 3"
    for path in (Path("out/model.safetensors"), state_of("out")):
        whole = path.read_bytes()
        header = 8 + int.from_bytes(whole[:8], "little")
        places = [*random.Random(0).sample(range(header), 12), header, len(whole) - 1]
        altered = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
        for damaged in [b"", whole[:100], whole[:-1], whole + b"\0", *altered]:
            path.write_bytes(damaged)
            refused(resume, path.name)
        path.unlink()
        refused(resume, path.name)
        path.write_bytes(whole)

    state = state_of("out")
    state.write_bytes(state.read_bytes().replace(b'"step":"2"', b'"step":"1"'))
    refused(resume, state.name, "checksum")
    run(f"{model} --steps 1 --save earlier")
    shutil.copy(state_of("earlier"), state)
    refused(resume, state.name, "belongs to another checkpoint")


def test_what_is_not_this_runs_checkpoint_is_refused(compiled):
    model = compiled("dp=1")
    refused(f"run {model} --resume nowhere", "no checkpoint in nowhere")
    run(f"{model} --save out")
    sgd = compiled("dp=1", "--optimizer sgd")
    refused(f"run {sgd} --resume out", "keeps exp_avg, exp_avg_sq", "same --optimizer")
    path = "out/model.safetensors"
    tensors, metadata = load_file(path), metadata_of(path)
    save_file(tensors, path, metadata | {"version": "2"})
    refused(f"run {model} --resume out", path, "has version 2", "newer Kerf")
    save_file(tensors, path)
    refused(f"run {model} --resume out --save out", path, "use --weights")
