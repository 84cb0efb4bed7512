"""Trains a small GPT on characters. An ordinary PyTorch script: it runs on PyTorch too.

Writes checkpoint.pt and loss.svg to the output folder. Run it again with --resume to go on from
the checkpoint, along the curve that an unbroken run would have followed.
"""

import argparse
import math
import random
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# What decides the loss curve, and so is taken from the checkpoint when resuming.
SETTINGS = "text steps layers width heads context batch lr dropout seed bfloat16".split()


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.feed = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt(nn.Module):
    def __init__(self, vocabulary: int, args: argparse.Namespace) -> None:
        super().__init__()
        self.letters = nn.Embedding(vocabulary, args.width)
        self.places = nn.Embedding(args.context, args.width)
        blocks = [Block(args.width, args.heads, args.dropout) for _ in range(args.layers)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(args.width))
        for weight in self.parameters():
            if weight.ndim == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.letters(ids) + self.places.weight[: ids.size(1)]
        return F.linear(self.body(x), self.letters.weight)

    @torch.no_grad()
    def sample(self, ids: Tensor, count: int) -> list[int]:
        self.eval()
        for _ in range(count):
            scores = self(ids[None, -self.places.num_embeddings :])[0, -1]
            ids = torch.cat([ids, torch.multinomial((scores / 0.7).softmax(0), 1)])
        return ids.tolist()


def generated_text() -> str:
    """Sentences in which the model must learn spelling, and then to recall who went where."""
    names = "Ada Boris Chen Dara Emeka Freya".split()
    places = "garden harbour kitchen library market station".split()
    things = "apple candle kettle ladder letter violin".split()
    choose = random.Random(0).choice
    stories = [(choose(names), choose(things), choose(places)) for _ in range(4000)]
    return "".join(
        f"{name} took the {thing} to the {place}. Where is {name}? In the {place}.\n"
        for name, thing, place in stories
    )


def show_progress(losses: list[float], steps: int, rate: float) -> None:
    """Redraws one line on a terminal, and prints ten lines in all to a log."""
    done, is_terminal = len(losses), sys.stderr.isatty()
    if is_terminal or done == steps or done % max(1, steps // 10) == 0:
        bar = "#" * (24 * done // steps)
        line = f"[{bar:-<24}] {done}/{steps}  loss {losses[-1]:.4f}  {rate:.1f} steps/s"
        line += f"  {(steps - done) / rate:.0f} s left"
        print(
            f"\r{line}\033[K" if is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True
        )


def plot(losses: list[float]) -> str:
    """The loss curve as an SVG picture."""
    curve = [(step, loss) for step, loss in enumerate(losses, 1) if math.isfinite(loss)]
    top = max(1, math.ceil(max((loss for _, loss in curve), default=1)))

    def x(step: float) -> str:
        return f"{60 + 550 * step / len(losses):.1f}"

    def y(loss: float) -> str:
        return f"{310 - 280 * loss / top:.1f}"

    parts = ['<rect width="640" height="360" fill="white"/>']
    for fifth in range(6):
        loss, step = top * fifth / 5, len(losses) * fifth // 5
        parts += [
            f'<path d="M60 {y(loss)}H610" stroke="#ddd"/>',
            f'<text x="52" y="{y(loss)}" dy="4" text-anchor="end">{loss:g}</text>',
            f'<text x="{x(step)}" y="328" text-anchor="middle">{step}</text>',
        ]
    points = " ".join(f"{x(step)},{y(loss)}" for step, loss in curve)
    parts += [
        f'<polyline points="{points}" fill="none" stroke="#b45309" stroke-width="1.5"/>',
        '<text x="60" y="18">Training loss, in nats per character</text>',
        '<text x="335" y="350" text-anchor="middle">Step</text>',
    ]
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360"'
    return f'<svg {frame} font-family="sans-serif" font-size="12">{"".join(parts)}</svg>\n'


class Run:
    """A model in training, and all else that its next step depends on."""

    def __init__(self, text: str, args: argparse.Namespace) -> None:
        self.args, self.alphabet = args, sorted(set(text))
        self.checksum = zlib.crc32(text.encode())
        numbers = {letter: number for number, letter in enumerate(self.alphabet)}
        self.data = torch.tensor([numbers[letter] for letter in text], device=args.device)
        torch.manual_seed(args.seed)
        self.model = Gpt(len(self.alphabet), args).to(args.device)
        groups = [
            {
                "params": [p for p in self.model.parameters() if p.ndim == rank],
                "weight_decay": decay,
            }
            for rank, decay in ((2, 0.1), (1, 0.0))
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=args.lr, betas=(0.9, 0.95))
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.rate_factor)
        self.losses: list[float] = []

    def rate_factor(self, step: int) -> float:
        """A short warm-up, and a cosine down to a tenth."""
        warmup = min(1.0, (step + 1) / (0.05 * self.args.steps))
        return warmup * (0.55 + 0.45 * math.cos(math.pi * step / self.args.steps))

    def step(self) -> None:
        args = self.args
        # Seeding each step makes batches and dropout depend on the step's number alone.
        torch.manual_seed(args.seed + 1 + len(self.losses))
        starts = torch.randint(len(self.data) - args.context, (args.batch, 1))
        batch = self.data[(starts + torch.arange(args.context + 1)).to(args.device)]
        with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bfloat16):
            loss = F.cross_entropy(self.model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()
        self.losses.append(loss.item())

    def save(self) -> None:
        saved = {
            name: getattr(self, name).state_dict() for name in ("model", "optimizer", "schedule")
        }
        settings = {name: getattr(self.args, name) for name in SETTINGS}
        saved |= {"settings": settings, "losses": self.losses, "checksum": self.checksum}
        # An interruption must not cost the previous checkpoint.
        torch.save(saved, unfinished := self.args.out / "checkpoint.partial")
        unfinished.replace(self.args.out / "checkpoint.pt")
        (self.args.out / "loss.svg").write_text(plot(self.losses))

    def load(self, saved: dict[str, Any]) -> None:
        if saved["checksum"] != self.checksum:
            sys.exit(f"{self.args.text} has changed since the checkpoint was written")
        for name in ("model", "optimizer", "schedule"):
            getattr(self, name).load_state_dict(saved[name])
        self.losses = saved["losses"]


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {number}")
    return number


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--text", metavar="FILE", help="UTF-8 text to learn, in place of generated sentences")
    add("--out", type=Path, default=Path("gpt-run"), metavar="FOLDER", help="where to write")
    add("--resume", action="store_true", help="go on from the checkpoint, with its settings")
    add("--device", type=torch.device, default="cpu", help="cpu or cuda")
    add("--bfloat16", action="store_true", help="compute under bfloat16 autocast")
    add("--stop-at", type=positive, metavar="STEP", help="save and stop early, to resume later")
    for name, default, meaning in [
        ("steps", 500, "length of the whole run"),
        ("save-every", 100, "steps between checkpoints"),
        ("layers", 3, "transformer blocks"),
        ("width", 128, "features of each character"),
        ("heads", 4, "attention heads"),
        ("context", 96, "characters in a sequence"),
        ("batch", 16, "sequences in a step"),
    ]:
        add(f"--{name}", type=positive, default=default, metavar="N", help=meaning)
    add("--lr", type=float, default=3e-3, help="peak learning rate")
    add("--dropout", type=float, default=0.0, help="share of activations to drop")
    add("--seed", type=int, default=0, help="decides the weights and batches")
    args = parser.parse_args()
    if args.width % args.heads:
        parser.error(f"--width {args.width} is not a multiple of --heads {args.heads}")
    if args.resume != (checkpoint := args.out / "checkpoint.pt").exists():
        advice = "is missing" if args.resume else "exists; pass --resume, or another --out"
        parser.error(f"{checkpoint} {advice}")
    return args


def read_text(args: argparse.Namespace) -> str:
    try:
        text = Path(args.text).read_text("utf-8") if args.text else generated_text()
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read {args.text}: {error}")
    if len(text) <= args.context:
        sys.exit(f"the text has {len(text)} characters, but needs more than {args.context}")
    return text


def main() -> None:
    args = parse_arguments()
    saved = torch.load(args.out / "checkpoint.pt", map_location="cpu") if args.resume else {}
    vars(args).update(saved.get("settings", {}))
    run = Run(read_text(args), args)
    if saved:
        run.load(saved)
    args.out.mkdir(parents=True, exist_ok=True)

    first, last = len(run.losses), min(args.steps, args.stop_at or args.steps)
    start = time.perf_counter()
    for step in range(first + 1, last + 1):
        run.step()
        show_progress(run.losses, args.steps, (step - first) / (time.perf_counter() - start))
        if step == last or step % args.save_every == 0:
            run.save()
    print(f"\nLoss {run.losses[-1]:.4f} at step {len(run.losses)}; see {args.out / 'loss.svg'}")
    if len(run.losses) == args.steps:
        print("".join(run.alphabet[number] for number in run.model.sample(run.data[:1], 200)))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("\nInterrupted; --resume goes on from the last checkpoint")
