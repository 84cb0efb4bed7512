"""Streams text from a language model. An ordinary transformers script: it runs on PyTorch too."""

import argparse
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


class TimedStreamer(TextStreamer):
    """Prints text as it comes, and notes when: first the prompt, then each new token."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        super().put(value)
        self.times.append(time.perf_counter())


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {number}")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompt", default="The history of the candle begins in")
    parser.add_argument("--tokens", type=positive, default=50, help="how many to generate")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    args = parser.parse_args()
    if not args.prompt:
        parser.error("the prompt is empty")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.dtype))
    model = model.to(args.device)
    inputs = tokenizer(args.prompt, return_tensors="pt").to(args.device)

    streamer = TimedStreamer(tokenizer)
    model.generate(
        **inputs,
        max_new_tokens=args.tokens,
        do_sample=False,
        pad_token_id=tokenizer.eos_token_id,
        streamer=streamer,
    )

    start, first, *rest = streamer.times
    report = (
        f"{torch.__name__} on {args.device}, {args.dtype}: first token in {first - start:.2f} s"
    )
    if rest:
        report += f", then {len(rest)} more at {len(rest) / (rest[-1] - first):.1f} tokens/s"
    print(f"\n{report}")


if __name__ == "__main__":
    main()
