"""Configs of small models that together use every option of each family."""

from harness import TINY_GPT2, TINY_LLAMA

# With so short an original context, some frequencies are kept, some slowed and some blended.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS = {
    "gpt2": TINY_GPT2,
    "gpt2-untied": TINY_GPT2
    | {
        "tie_word_embeddings": False,
        "n_inner": 37,
        "activation_function": "gelu",
        "scale_attn_weights": False,
        "layer_norm_epsilon": 1e-3,
    },
    "llama": TINY_LLAMA | {"rope_parameters": LLAMA3_ROPE},
    "llama-tied": TINY_LLAMA
    | {
        "tie_word_embeddings": True,
        "vocab_size": 11,
        "hidden_size": 36,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "pad_token_id": 3,
    },
    "llama-biased": TINY_LLAMA
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 6,
        "num_key_value_heads": 8,
        "hidden_act": "gelu_pytorch_tanh",
        "pad_token_id": 52,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0},
    },
}
# Five layers fill four stages or chunks, and divide among none.
DEEP_MODELS = {
    "deep-gpt2": TINY_GPT2 | {"n_layer": 5},
    "deep-llama": TINY_LLAMA | {"num_hidden_layers": 5},
}
