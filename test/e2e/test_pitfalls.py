"""What goes wrong in other systems as they run, and no other file tests."""

import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from harness import TINY_GPT2, TINY_LLAMA, kerf, kerf_json, losses_of, on_cpus, write_json

# A process's peak starts from the size of its parent, which must therefore be small.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.parametrize(
    ("layers", "layout"),
    [(30, "pp=4,micro=1"), (5, "pp=5,micro=1,schedule=zero-bubble")],
)
def test_every_layer_runs_once_with_fewer_micro_batches_than_stages(layers, layout):
    write_json("config.json", TINY_LLAMA | {"num_hidden_layers": layers})
    # Messages of 8 KiB are past what MPI sends before the receiver is ready.
    assert kerf_json(f"verify config.json --batch 2 --seq 32 {on_cpus(layout)}")["equal"]


def test_the_copies_of_a_tied_weight_stay_identical():
    """Only one copy is saved, and both are loaded from it. So the fourth step has the same bits
    from saved weights as without a pause only if the two had not drifted apart."""
    write_json("config.json", TINY_GPT2)
    save_file({"input_ids": np.arange(32).reshape(4, 8) % 11}, "inputs.safetensors")
    kerf(f"compile config.json --batch 4 --seq 8 {on_cpus('pp=2,micro=2')} -o model.kerf")
    run = "model.kerf --inputs inputs.safetensors --lr 0.05"
    unbroken = losses_of(f"{run} --steps 4 --gradients unbroken.safetensors")
    losses_of(f"{run} --steps 3 --save three")
    assert losses_of(f"{run} --weights three --gradients paused.safetensors") == unbroken[3:]
    paused = load_file("paused.safetensors")
    for name, gradient in load_file("unbroken.safetensors").items():
        assert np.array_equal(gradient, paused[name]), name


def test_a_rank_touches_no_more_memory_than_its_plan_says():
    def measure(vocabulary, length):
        """The peak that is planned, and that of the process."""
        write_json("config.json", TINY_LLAMA | {"vocab_size": vocabulary, "num_hidden_layers": 1})
        save_file({"input_ids": np.zeros((2, length), np.int64)}, "inputs.safetensors")
        flags = f"--batch 2 --seq {length} {on_cpus('micro=2')}"
        plan = kerf_json(f"compile config.json {flags} -o model.kerf")
        command = "kerf-run model.kerf --inputs inputs.safetensors --steps 2 --threads 1"
        kib = subprocess.check_output([sys.executable, "-Sc", PEAK_OF_CHILD, *command.split()])
        return plan["peak_bytes"], int(kib) << 10

    # Whole logits would take 64 MiB, and so would the scores of attention.
    (_, program), (planned, used) = measure(53, 8), measure(8192, 1024)
    # The arena and the scratch memory are each rounded up to huge pages.
    assert planned / 2 < used - program <= planned + (4 << 20)
