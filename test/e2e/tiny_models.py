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

# These are in the older spellings, and leave out what they can, as published files do. Their
# windows and original contexts are shorter than the 13 tokens that the tests use.
SIZES = {
    "vocab_size": 29,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
NEOX = SIZES | {"model_type": "gpt_neox", "intermediate_size": 22}
OPT = SIZES | {"model_type": "opt", "ffn_dim": 22, "max_position_embeddings": 13, "init_std": 0.1}
GROUPED = SIZES | {"intermediate_size": 22, "num_key_value_heads": 2}
PHI3 = GROUPED | {"model_type": "phi3", "pad_token_id": 3, "original_max_position_embeddings": 8}
# In a Phi-3, "yarn" is an old name for "longrope".
LONG_ROPE = {"type": "yarn", "short_factor": [1, 1.5, 2], "long_factor": [1.25, 3, 7.5]}
FAMILIES = {
    "mistral": GROUPED | {"model_type": "mistral", "sliding_window": 5, "head_dim": 6},
    "qwen2": GROUPED
    | {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 1,
        "rope_theta": 100,
        "rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 64},
    },
    "qwen3": GROUPED
    | {
        "model_type": "qwen3",
        "head_dim": 12,
        "sliding_window": 4,
        "tie_word_embeddings": True,
        "rope_scaling": None,
    },
    "gemma2": GROUPED
    | {
        "model_type": "gemma2",
        "num_hidden_layers": 3,
        "head_dim": 12,
        "sliding_window": 5,
        "query_pre_attn_scalar": 2,
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 2.0,
    },
    "phi3": PHI3 | {"sliding_window": 6, "partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE},
    "gpt_neox": NEOX | {"rotary_emb_base": 50, "rotary_pct": 0.5},
    "opt": OPT,
}
VARIANTS = {
    "mistral-unwindowed": FAMILIES["mistral"]
    | {
        "sliding_window": None,
        "max_position_embeddings": 8,
        "rope_scaling": {"type": "dynamic", "factor": 3.0},
    },
    "qwen3-typed-layers": FAMILIES["qwen3"]
    | {
        "attention_bias": True,
        "use_sliding_window": True,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 8.0,
            "beta_fast": 4,
            "beta_slow": 0.25,
            "mscale": 1.5,
            "mscale_all_dim": 0.5,
            "truncate": False,
            "original_max_position_embeddings": 256,
        },
    },
    "gemma2-uncapped": FAMILIES["gemma2"]
    | {"attn_logit_softcapping": None, "final_logit_softcapping": None, "attention_bias": True},
    "phi3-short": FAMILIES["phi3"] | {"original_max_position_embeddings": 13},
    "gpt_neox-serial": NEOX
    | {"use_parallel_residual": False, "attention_bias": False, "tie_word_embeddings": True},
    "gpt_neox-with-dropout": NEOX | {"hidden_dropout": 0.1},
    "opt-projected": OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 20},
    "opt-bare": OPT
    | {"enable_bias": False, "layer_norm_elementwise_affine": False, "tie_word_embeddings": False},
}
