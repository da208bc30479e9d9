"""What step.py trains, in Kerf and in PyTorch alike."""

from dataclasses import dataclass
from typing import Any

LEARNING_RATE = 1e-4
INPUTS = "batch.safetensors"


@dataclass(frozen=True)
class Workload:
    name: str
    config: dict[str, Any]
    batch: int
    sequence: int
    # Times as many steps, where one is too short to time.
    repeats: int = 1


@dataclass(frozen=True)
class Step:
    loss: float
    seconds: float


@dataclass(frozen=True)
class Mode:
    """A way to run PyTorch."""

    name: str
    # The function of peer.py that cuts the model for its rank.
    layout: str = "whole"
    ranks: int = 1
    threads: int = 1
    compiles: bool = False


def llama(layers: int, hidden: int, ffn: int, heads: int, words: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // 2,
        "vocab_size": words,
    }


SMALL_LLAMA = Workload("small Llama", llama(4, 512, 1376, 8, 8192), 8, 256)
LONG_LLAMA = Workload("2048 tokens", llama(2, 512, 1376, 8, 8192), 1, 2048)
TINY_LLAMA = Workload("tiny Llama", llama(2, 64, 176, 4, 256), 4, 32, repeats=50)
GPT2 = Workload(
    "GPT-2",
    {
        "model_type": "gpt2",
        "n_layer": 4,
        "n_embd": 512,
        "n_head": 8,
        "vocab_size": 8191,
        **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
    },
    4,
    256,
)
