"""What runs on a GPU. `python cases.py FOLDER` compiles it all, on a machine with Kerf."""

import sys
from pathlib import Path

import op_cases
from harness import TINY_GPT2, TINY_LLAMA, kerf, on_cpus, write_json

BATCH, SEQUENCE = 4, 64
LLAMA = TINY_LLAMA | {"hidden_size": 256, "intermediate_size": 344, "vocab_size": 512}
MODELS = {
    "gpt2": TINY_GPT2 | {"vocab_size": 1001, "n_positions": SEQUENCE, "n_embd": 96},
    "llama": LLAMA,
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 24},
    "mixtral": TINY_LLAMA | {"model_type": "mixtral", "num_local_experts": 4},
}

# (name, dtype, layout)
OPS = [(case.__name__, "f32", "micro=2") for case in op_cases.CASES]
OPS += [(case.__name__, "bf16", "micro=4") for case in op_cases.BF16_CASES]
OPS += [(name, "f32", "tp=2") for name in ("einsums", "tokens")]
TRAINING = [(name, dtype, "micro=2") for name in ("gpt2", "llama") for dtype in ("f32", "bf16")]
TRAINING += [
    ("gpt2", "f32", "tp=2"),
    ("gpt2", "f32", "pp=2,micro=1"),
    ("llama", "f32", "dp=2"),
    ("llama", "bf16", "tp=2"),
    ("llama", "bf16", "pp=2,micro=1"),
    ("gpt2", "f32", "tp=4,scheme=2d"),
    ("gpt2", "f32", "cp=2,zero=1"),
    ("gpt2", "f32", "pp=2,micro=1,schedule=zero-bubble,recompute=selective"),
    ("llama", "f32", "dp=2,micro=1,zero=3"),
    ("llama", "bf16", "cp=2"),
    ("llama", "bf16", "tp=2,sp=on"),
    ("llama", "f32", "tp=2,sp=on,overlap=2,pp=2,micro=2,schedule=gpipe"),
    ("mistral", "bf16", "micro=4"),
    ("mixtral", "f32", "dp=2,ep=2"),
]
# Of those, the ones that also stop and resume.
RESUMED = [("llama", "f32", "dp=2,micro=1,zero=3"), ("llama", "bf16", "micro=2")]

# A whole published model, with random weights, for its speed and memory.
LARGE = "llama3.2-1b"
LARGE_FLAGS = "--cluster h100:1 --batch 1 --seq 4096"


def stem(case):
    return "-".join(case)


def compile_all(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for case in OPS + TRAINING:
        name, dtype, layout = case
        flags = f"{on_cpus(layout).replace('cpu:', 'a100:')} --dtype {dtype} --batch {BATCH}"
        if name in MODELS:
            model = f"{write_json(folder / f'{name}.json', MODELS[name])} --seq {SEQUENCE}"
        else:
            model = op_cases.build(getattr(op_cases, name), BATCH).save(folder / name)
        kerf(f"compile {model} {flags} -o {folder / stem(case)}.kerf")
    kerf(f"plan {LARGE} {LARGE_FLAGS} -o {folder / 'large.json'}")
    kerf(f"compile {LARGE} --plan {folder / 'large.json'} -o {folder / 'large.kerf'}")


if __name__ == "__main__":
    compile_all(Path(sys.argv[1]))
