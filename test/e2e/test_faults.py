"""A rank that is killed or stopped ends the job and is named. A slow one does not."""

import os
import signal
import time
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from harness import example, kerf, on_cpus
from jobs import FOR_EVER, ON_THIS_HOST, await_condition, build_preload, compile_mlp, started

TIMEOUT = 3
UNTIL_IT_ENDS = "tail --pid=$PPID -s 0.1 -f /dev/null"
OURS, BARE = "kerf run", f"{ON_THIS_HOST} -n 2 kerf-run"
either_launcher = pytest.mark.parametrize("launcher", [OURS, BARE], ids=["kerf", "mpirun"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return compile_mlp(tmp_path_factory.mktemp("model"), "dp=2") + f" --timeout {TIMEOUT}s"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """The variables that make rank 1 run a shell command as it starts, or in its save."""
    library = build_preload("FaultyRank", tmp_path_factory.mktemp("faulty"))
    return lambda moment, command: {"LD_PRELOAD": library, f"FAULT_IN_{moment}": command}


def only_error(errors):
    [line] = [line for line in errors.splitlines() if line.startswith("error: ")]
    return line


@pytest.mark.parametrize(("layout", "victim"), [("dp=2", 0), ("tp=2,pp=2", 2)])
def test_a_killed_rank_is_named_and_the_rest_stop(tmp_path, layout, victim):
    with started(f"kerf run {compile_mlp(tmp_path, layout)} {FOR_EVER}") as job:
        job.await_step()
        os.kill(job.rank(victim), signal.SIGKILL)
        assert f"rank {victim} died of signal 9" in only_error(job.end(1))


@either_launcher
@pytest.mark.parametrize("moment", ["START", "STEP", "SAVE"])
def test_a_stopped_rank_ends_the_job(model, faulty, launcher, moment):
    flags = FOR_EVER if moment == "STEP" else "--save out"
    # mpirun wakes a rank before it kills it, and may deadlock if that one then connects to it.
    stop = faulty(moment, f"kill -STOP $PPID && {UNTIL_IT_ENDS}")
    with started(f"{launcher} {model} {flags}", **stop) as job:
        if moment == "STEP":
            job.await_step()
            os.kill(job.rank(1), signal.SIGSTOP)
        error = only_error(job.end(1))
    assert f"for {TIMEOUT} s (--timeout)" in error
    assert ("MPI_Init" if (launcher, moment) == (BARE, "START") else "rank 1 ") in error
    assert not Path("out/model.safetensors").exists()


@either_launcher
def test_a_rank_that_is_slow_for_longer_than_the_timeout_is_waited_for(model, faulty, launcher):
    slow = faulty("SAVE", f"sleep {TIMEOUT + 0.5} && touch slept")
    with started(f"{launcher} {model} --save out", **slow) as job:
        job.end(0)
    assert Path("slept").exists()
    assert load_file("out/model.safetensors")["w1"].shape == (256, 1024)


@either_launcher
def test_a_job_that_is_suspended_as_a_whole_goes_on(model, launcher):
    with started(f"{launcher} {model} {FOR_EVER}") as job:
        job.await_step()
        job.signal_all(signal.SIGSTOP)
        time.sleep(TIMEOUT + 0.5)
        job.signal_all(signal.SIGCONT)
        time.sleep(0.3)
        job.await_step()
        assert "error" not in Path("stderr").read_text()


def test_no_rank_outlives_kerf_run(model):
    with started(f"kerf run {model} {FOR_EVER}") as job:
        job.await_step()
        os.kill(job.rank(1), signal.SIGSTOP)
        job.process.kill()
        job.end(-signal.SIGKILL)


def test_ctrl_c_ends_a_run_that_has_nothing_to_save(model):
    with started(f"kerf run {model} {FOR_EVER}") as job:
        job.await_step()
        os.killpg(job.process.pid, signal.SIGINT)
        assert "interrupted" in only_error(job.end(-signal.SIGINT))


@pytest.mark.parametrize(
    ("launcher", "send"),
    [
        (OURS, lambda job: job.process.terminate()),
        (OURS, lambda job: os.killpg(job.process.pid, signal.SIGINT)),
        (OURS, lambda job: job.signal_all(signal.SIGTERM)),
        (BARE, lambda job: job.process.send_signal(signal.SIGUSR1)),
    ],
    ids=["kill", "ctrl-c", "scheduler", "mpirun"],
)
def test_a_signal_leaves_time_for_a_slow_save(model, faulty, launcher, send):
    # mpirun, had it seen the signal, would have killed the ranks by then.
    with started(f"{launcher} {model} {FOR_EVER} --save out", **faulty("SAVE", "sleep 1.2")) as job:
        job.await_step()
        send(job)
        job.end(0)
    assert load_file("out/model.safetensors")["w1"].shape == (256, 1024)


def test_a_second_ctrl_c_abandons_the_save(model, faulty):
    stuck = faulty("SAVE", f"touch saving && {UNTIL_IT_ENDS}")
    with started(f"kerf run {model} {FOR_EVER} --save out", **stuck) as job:
        job.await_step()
        job.process.send_signal(signal.SIGINT)
        await_condition(Path("saving").exists)
        await_condition(lambda: job.process.send_signal(signal.SIGINT) or job.process.poll())
        assert "interrupted" in only_error(job.end(-signal.SIGINT))
    assert not Path("out/model.safetensors").exists()


def test_ranks_must_hold_the_same_executable_and_flags(model):
    def run_beside(second, status):
        with started(f"{ON_THIS_HOST} -n 1 kerf-run {model} : -n 1 kerf-run {second}") as job:
            return job.end(status)

    path, flags = model.split(" ", 1)
    Path("copy.kerf").write_bytes(Path(path).read_bytes())
    run_beside(f"copy.kerf {flags} --json", 0)
    kerf(f"compile {example('mlp')} {on_cpus('tp=2')} -o stale.kerf")
    error = only_error(run_beside(f"stale.kerf {flags}", 2))
    assert "rank 1 holds another executable in stale.kerf" in error
    assert "rank 1 was given --lr=0.5 where" in only_error(run_beside(f"{model} --lr 0.5", 2))


def test_ranks_must_see_the_same_checkpoint(model):
    for folder in ("shared", "local"):
        Path(folder).mkdir()
    kerf(f"run {model} --save shared/out")
    rank = f"kerf-run {model} --steps 2 --save out --resume out"
    with started(f"{ON_THIS_HOST} -n 1 --wdir shared {rank} : -n 1 --wdir local {rank}") as job:
        assert "rank 1 would resume after step 0, and rank 0 after step 1" in job.end(2)
