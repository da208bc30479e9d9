"""Follows a page of the docs as its reader would."""

import os
import re
import subprocess
from pathlib import Path

from harness import EXAMPLES

ROOT = EXAMPLES.parent
# The tests may run as root, and their ranks share one host.
FOR_MPIRUN = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "UCX_MEM_EVENTS": "no",
}


def shell(script, status=0, timeout=600):
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=os.environ | FOR_MPIRUN | {"GLOO_SOCKET_IFNAME": "lo"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert result.returncode == status, f"{script}\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result


def blocks_of(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def follow(name):
    """Saves each block whose first line names a file, runs those of shell commands, and returns
    what they printed."""
    printed = ""
    for language, text in blocks_of(ROOT / "docs" / name):
        if file := re.match(r"(#|//) ([\w.-]+\.\w+)\n", text):
            Path(file[2]).write_text(text)
        elif language == "sh":
            printed += shell(text).stdout
    return printed


def losses_in(text):
    return [float(loss) for loss in re.findall(r"\bloss (\d+\.\d+)", text)]
