"""The Llama that workloads.py and generation.py time."""

from __future__ import annotations

from typing import Any


def llama_config(device: str, **options: Any) -> Any:
    """Llama 3.2 1B's shape on a GPU, and 16 million parameters on a CPU."""
    from transformers import LlamaConfig  # Slow to import, and most workloads do without it.

    gpu = device == "cuda"
    vocab, width, inner, layers = (128256, 2048, 8192, 16) if gpu else (8192, 512, 1536, 4)
    return LlamaConfig(
        vocab_size=vocab,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 256,
        tie_word_embeddings=True,
        **options,
    )
