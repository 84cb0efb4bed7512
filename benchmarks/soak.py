"""Trains and generates with changing shapes, and fails if the process keeps growing.

Each round trains a small Llama from transformers on batches of random sizes, which data workers
load, then generates from prompts of random lengths, runs a Triton kernel, and saves and loads a
checkpoint. After the warm-up, resident memory, open files, threads and loaded kernels must be flat.
"""

from __future__ import annotations

import argparse
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
import triton
import triton.language as tl

import rushlight

VOCABULARY, MOST_ROWS, LONGEST = 1024, 6, 96
WARM_UP = 0.4  # Of the whole run.
REPORTS = 20
# Between the medians of the first and the last third of the rounds after the warm-up.
ALLOWED_MEBIBYTES = 8


class Sample(NamedTuple):
    seconds: float
    resident: float
    device: float
    files: int
    threads: int
    kernels: int


def sample(seconds: float, device: str) -> Sample:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return Sample(
        seconds,
        pages * resource.getpagesize() / 2**20,
        torch.cuda.memory_reserved() / 2**20 if device == "cuda" else 0,
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        rushlight._C.loaded_kernel_count(),
    )


@triton.jit
def count_tokens(tokens: Any, counts: Any, size: Any, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(tokens + i, i < size), 1, i < size)


def counting_rows(rows: int, length: int) -> torch.Tensor:
    """Text that can be learnt: each token is the one before it plus one."""
    return (torch.randint(VOCABULARY, (rows, 1)) + torch.arange(length)) % VOCABULARY


def padded(rows: int, length: int, device: str) -> torch.Tensor:
    """An attention mask whose rows start with up to half their length of padding."""
    return (torch.arange(length) >= torch.randint(length // 2 + 1, (rows, 1))).long().to(device)


class Batches(torch.utils.data.Dataset):
    def __init__(self, shapes: list[tuple[int, int]]) -> None:
        self.shapes = shapes

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: int) -> torch.Tensor:
        return counting_rows(*self.shapes[index])


class Workload:
    def __init__(self, device: str, folder: str) -> None:
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=128,
            intermediate_size=256,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            attention_dropout=0.1,
            eos_token_id=None,
            pad_token_id=0,
        )
        self.model: Any = transformers.LlamaForCausalLM(config).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3)
        self.device, self.path, self.choice = device, Path(folder, "last.pt"), random.Random(0)

    def shape(self) -> tuple[int, int]:
        return self.choice.randint(1, MOST_ROWS), self.choice.randint(2, LONGEST)

    def train(self) -> float:
        self.model.train()
        batches, losses = Batches([self.shape() for _ in range(16)]), []
        for tokens in torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1):
            tokens = tokens.to(self.device)
            loss = self.model(tokens, labels=tokens).loss
            self.optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            losses.append(loss.item())
        return statistics.mean(losses)

    def generate(self, sampled: bool) -> None:
        self.model.eval()
        rows, length = self.shape()
        tokens = self.model.generate(
            counting_rows(rows, length).to(self.device),
            attention_mask=padded(rows, length, self.device),
            max_new_tokens=self.choice.randint(1, 16),
            **({"do_sample": True, "top_k": 20, "top_p": 0.9} if sampled else {}),
        ).contiguous()
        counts = torch.zeros(VOCABULARY, dtype=torch.int32, device=self.device)
        count_tokens[(triton.cdiv(tokens.numel(), 64),)](tokens, counts, tokens.numel(), 64)
        if counts.tolist() != tokens.flatten().bincount(minlength=VOCABULARY).tolist():
            raise AssertionError("the Triton kernel and bincount disagree")

    def round(self) -> float:
        loss = self.train()
        for turn in range(6):
            self.generate(sampled=turn % 2 == 1)
        torch.save([self.model.state_dict(), self.optimizer.state_dict()], self.path)
        weights, state = torch.load(self.path)
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(state)
        return loss


def growth(settled: list[Sample]) -> dict[str, tuple[float, float]]:
    """By how much each figure grew, and by how much it may."""
    third = len(settled) // 3

    def of(field: str) -> float:
        values = [getattr(each, field) for each in settled]
        return statistics.median(values[-third:]) - statistics.median(values[:third])

    return {
        "resident MiB": (of("resident"), ALLOWED_MEBIBYTES),
        "device MiB": (of("device"), ALLOWED_MEBIBYTES),
        "open files": (of("files"), 0),
        "threads": (of("threads"), 0),
        "kernels": (settled[-1].kernels - settled[0].kernels, 0),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if torch is not rushlight:
        parser.error("`import torch` must give rushlight; set USE_RUSHLIGHT=1")
    duration, samples, reports = 60 * options.minutes, [], 0
    print("seconds  rounds    loss  resident MiB  device MiB  files  threads  kernels")
    with tempfile.TemporaryDirectory() as folder:
        workload, start = Workload(options.device, folder), time.monotonic()
        while time.monotonic() - start < duration:
            loss = workload.round()
            samples.append(now := sample(time.monotonic() - start, options.device))
            if (due := int(now.seconds / duration * REPORTS) + 1) > reports:
                reports = due
                print(
                    f"{now.seconds:7.0f}{len(samples):8}{loss:8.3f}{now.resident:14.1f}"
                    f"{now.device:12.1f}{now.files:7}{now.threads:9}{now.kernels:9}",
                    flush=True,
                )
    settled = [each for each in samples if each.seconds > WARM_UP * duration]
    if len(settled) < 6:
        print(f"only {len(settled)} rounds came after the warm-up, which is too few to judge")
        return 1
    grown = growth(settled)
    for name, (amount, allowed) in grown.items():
        print(f"{name}: {amount:+.1f} after the warm-up, {'GROWS' if amount > allowed else 'flat'}")
    return any(amount > allowed for amount, allowed in grown.values())


if __name__ == "__main__":
    sys.exit(main())
