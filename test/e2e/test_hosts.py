"""Runs over TCP between two hosts: network namespaces that are joined to each other and no more."""

import json
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import losses_of
from jobs import FOR_EVER, MPIRUN, await_condition, compile_mlp, started

# A range that is reserved for examples.
NETWORK, ADDRESSES = "192.0.2.0/24", ["192.0.2.1", "192.0.2.2"]


class Host:
    """It lasts as long as a process that waits for the end of its input."""

    def __init__(self, stack, unshare, name):
        script = f"echo {name} > /proc/sys/kernel/hostname && ip link set lo up && echo up && cat"
        command = [*shlex.split(unshare), "--net", "--uts", "sh", "-c", script]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        if holder.stdout.readline() != "up\n":
            pytest.skip(f"network namespaces are not allowed here: {holder.stderr.read().strip()}")
        self.pid = holder.pid
        self.enter = f"nsenter --target {holder.pid} --user --net --uts --preserve-credentials"

    def ip(self, arguments):
        command = shlex.split(f"{self.enter} ip {arguments}")
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    for tool in ("unshare", "nsenter", "ip"):
        if not shutil.which(tool):
            pytest.skip(f"network namespaces need `{tool}`, which is not on PATH")
    with ExitStack() as stack:
        first = Host(stack, "unshare --user --map-root-user", "alpha")
        second = Host(stack, f"{first.enter} unshare", "beta")
        try:
            first.ip(f"link add wire type veth peer name wire netns {second.pid}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be joined here: {error.stderr.strip()}")
        for host, address in zip((first, second), ADDRESSES, strict=True):
            host.ip(f"address add {address}/24 dev wire")
            host.ip("link set wire up")
        yield first, second


@pytest.fixture
def mpirun(hosts):
    """Starts two ranks on each host."""
    ssh = Path("to-beta").resolve()
    # mpirun is in the hosts' user namespace already, and may not enter it again.
    enter = hosts[1].enter.replace("--user ", "")
    ssh.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "$*"\n')
    ssh.chmod(0o755)
    return (
        f"{hosts[0].enter} {MPIRUN} --mca btl self,sm,tcp --mca btl_tcp_if_include {NETWORK}"
        f" --prtemca plm_ssh_agent {ssh} --host {ADDRESSES[0]}:2,{ADDRESSES[1]}:2 -n 4 kerf-run"
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    # Gradients cross the link.
    return compile_mlp(tmp_path_factory.mktemp("model"), "dp=2,pp=2,order=dp/pp/cp/tp")


def test_two_hosts_train_as_one_does(hosts, mpirun, model):
    with started(f"{mpirun} {model} --steps 3 --json --save far") as job:
        job.end(0)
    steps = [json.loads(line) for line in Path("stdout").read_text().splitlines()]
    assert [step["loss"] for step in steps] == losses_of(f"{model} --steps 3 --save near")
    assert Path("far/model.safetensors").read_bytes() == Path("near/model.safetensors").read_bytes()
    [link] = json.loads(hosts[1].ip("-json -stats link show wire"))
    assert link["stats64"]["rx"]["bytes"] > 3 * steps[0]["sent_bytes"]


def test_a_cut_link_ends_the_ranks_on_both_sides(hosts, mpirun, model):
    with started(f"{mpirun} {model} {FOR_EVER} --timeout 5") as job:
        job.await_step()
        hosts[1].ip("link set wire down")
        await_condition(lambda: not job.processes("OMPI_COMM_WORLD_SIZE=4"))
        assert "rank 3 on beta gave no sign of life for 5 s" in Path("stderr").read_text()
        # mpirun itself waits for its daemon on beta.
        hosts[1].ip("link set wire up")
        job.end(1)
