"""Times examples/serve.py beside transformers' `generate` on eager PyTorch, in bfloat16.

The model has Llama 3.2 1B's shape on a GPU, a small one on a CPU, and seeded random weights. Both
sides run in this process and take turns; the best turn counts, prompt included. Rounding may part
two greedy runs at a near-tie, so transformers scores the example's tokens instead: each must be
the best or nearly so.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from llama_shape import llama_config

import rushlight

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from serve import Engine

PROMPT, TURNS = 32, 3
# How far a chosen logit may lie below the best, as a share of that: 8 to 16 steps of bfloat16.
TOLERANCE = 2**-4


def random_llama(device: str) -> Any:
    config = llama_config(device, eos_token_id=None)
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def shortfall(model: Any, prompts: torch.Tensor, outputs: list[list[int]]) -> float:
    chosen = torch.tensor(outputs, device=prompts.device)
    logits = model(torch.cat([prompts, chosen], 1)).logits[:, PROMPT - 1 : -1].float()
    return float((1 - logits.gather(2, chosen.unsqueeze(2)) / logits.amax(2, keepdim=True)).max())


def compare(model: Any, engine: Engine, batch: int, tokens: int) -> bool:
    prompts = torch.randint(model.config.vocab_size, (batch, PROMPT), device=model.device)
    listed, mask = prompts.tolist(), torch.ones_like(prompts)

    def eager() -> list[list[int]]:
        options = {"max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}
        return model.generate(prompts, attention_mask=mask, **options).tolist()

    def example() -> list[list[int]]:
        return engine.generate(listed, tokens)

    gap = shortfall(model, prompts, example())
    theirs, ours = map(min, zip(*[(seconds(eager), seconds(example)) for _ in range(TURNS)]))
    line = f"{batch:5}{theirs / tokens * 1e3:18.3f}{ours / tokens * 1e3:14.3f}{theirs / ours:8.2f}"
    print(f"{line}{gap:11.3f}{'' if gap <= TOLERANCE else '  FAIL: wrong tokens'}", flush=True)
    return gap <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    args = parser.parse_args()
    if torch is rushlight:
        parser.error("`torch` is rushlight here; install PyTorch, and set USE_RUSHLIGHT=0")
    if min(args.tokens, *args.batch) < 1:
        parser.error("--tokens and --batch must be 1 or more")

    model = random_llama(args.device)
    engine = Engine(model, args.device, batch=max(args.batch), max_length=PROMPT + args.tokens)
    print(f"transformers {transformers.__version__}, torch {torch.__version__} on {args.device}")
    print(f"{'batch':5}{'eager, ms a step':>18}{'serve.py, ms':>14}{'ratio':>8}{'shortfall':>11}")
    with torch.no_grad():
        right = [compare(model, engine, batch, args.tokens) for batch in args.batch]
    return int(not all(right))


if __name__ == "__main__":
    sys.exit(main())
