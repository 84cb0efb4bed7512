"""Times rushlight against PyTorch, and checks that their answers agree.

Each workload (see workloads.py) gets a fresh process in both interpreters. They take turns, the
idle one suspended, and the best turn counts: ratio = reference time / candidate time. For float32
products on a CPU the reference is the faster of PyTorch and NumPy.

The groups are start, overhead, gemm, conv, memory, indexing, fft, layer, data, optimizer, attention
and model. A run of all of them redraws this device's half of docs/speed.svg.

The roofline is the time that a workload's arithmetic or its traffic with memory takes, whichever is
longer, at the most that the machine gives. The table has that as a share of our time.
"""

from __future__ import annotations

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import chart

WORKLOADS = str(Path(__file__).with_name("workloads.py"))
ROOFLINE = str(Path(__file__).with_name("roofline.py"))
TURNS, FEWEST_TURNS, SECONDS_PER_WORKLOAD = 5, 2, 12
START = {
    "start.import": "answer = 0",
    "start.first-matmul": "a = torch.ones(64, 64).to({device!r}); answer = (a @ a).sum().item()",
}
WHOLE_PROCESS = """import torch
{statement}
import json, resource
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([answer, megabytes, f"{{torch.__name__}} {{torch.__version__}}"]))
"""


class Failure(Exception):
    """A workload gave no time that counts."""


@dataclass
class Side:
    role: str
    python: str
    library: str = "torch"

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {
            "USE_RUSHLIGHT": str(int(self.role == "candidate")),
            "HF_HUB_OFFLINE": "1",
        }

    def failure(self, status: int, errors: str, verbose: bool) -> Failure:
        if verbose:
            print(errors, file=sys.stderr)
        reason = (
            errors.strip().rpartition("\n")[2][:160]
            if status == 1
            else f"ended with status {status}"
        )
        return Failure(f"{self.role}: {reason}")


@dataclass
class Measurement:
    seconds: tuple[float, float]  # reference, candidate
    megabytes: tuple[float, float]
    note: str = ""


class Worker:
    """One workload in one interpreter, suspended when idle lest its threads spin."""

    def __init__(self, side: Side, name: str, args: argparse.Namespace) -> None:
        self.side, self.args, self.errors = (
            side,
            args,
            tempfile.TemporaryFile("w+", errors="replace"),
        )
        self.process = subprocess.Popen(
            [side.python, WORKLOADS, args.device, side.library, name],
            env=side.environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            process_group=0,
        )

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def reply(self) -> Any:
        if not select.select([self.process.stdout], [], [], self.args.timeout)[0]:
            raise Failure(f"{self.side.role}: timed out")
        if not (line := self.process.stdout.readline()):
            status = self.process.wait()
            self.errors.seek(0)
            raise self.side.failure(status, self.errors.read(), self.args.verbose)
        self.signal(signal.SIGSTOP)
        return json.loads(line)

    def ask(self, *command: str) -> Any:
        self.signal(signal.SIGCONT)
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(command).encode() + b"\n")
        return self.reply()

    def close(self) -> None:
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
        self.process.wait()
        self.errors.close()


def run_once(side: Side, name: str, args: argparse.Namespace) -> tuple[float, float, float, str]:
    """Seconds, answer, peak megabytes and library name of one whole process."""
    program = WHOLE_PROCESS.format(statement=START[name].format(device=args.device))
    start = time.perf_counter()
    try:
        done = subprocess.run(
            [side.python, "-c", program],
            env=side.environment,
            capture_output=True,
            text=True,
            timeout=args.timeout,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{side.role}: timed out") from None
    if done.returncode:
        raise side.failure(done.returncode, done.stderr, args.verbose)
    return time.perf_counter() - start, *json.loads(done.stdout.splitlines()[-1])


def measure_start(name: str, sides: list[Side], args: argparse.Namespace) -> Measurement:
    turns = [[run_once(side, name, args) for side in sides] for _ in range(TURNS)]
    seconds, answers, megabytes, _ = zip(*(min(runs) for runs in zip(*turns)))
    if answers[0] != answers[1]:
        raise Failure(f"wrong answer: {answers[1]}, expected {answers[0]}")
    return Measurement(seconds, megabytes)


def measure(
    name: str, facts: dict[str, Any], sides: list[Side], args: argparse.Namespace
) -> Measurement:
    if facts["numpy_competes"]:
        sides = [*sides, Side("NumPy", sides[0].python, "numpy")]
    with ExitStack() as stack:
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "result.npz")
        workers = []
        for side in sides:
            workers.append(Worker(side, name, args))
            stack.callback(workers[-1].close)
        for worker in workers:
            worker.reply()
        if args.device == "cuda":
            # An idle GPU keeps its highest clock for some 40 ms, which would favour the first side.
            workers[-1].ask("time")
        turns, end = [], time.monotonic() + SECONDS_PER_WORKLOAD
        while len(turns) < (TURNS if time.monotonic() < end else FEWEST_TURNS):
            turns.append([worker.ask("time") for worker in workers])
        reference, candidate = workers[:2]
        megabytes = reference.ask("peak"), candidate.ask("peak")
        candidate.ask("save", path)
        if not (error := reference.ask("error", path)) <= facts["tolerance"]:
            raise Failure(f"wrong answer: off by {error:.1e}, allowed {facts['tolerance']:.0e}")
    theirs, ours, *numpy = map(min, zip(*turns))
    fastest = min([theirs, *numpy])
    return Measurement(
        (fastest, ours), megabytes, "" if fastest == theirs else "  (reference: NumPy)"
    )


def covers(pattern: str, name: str) -> bool:
    return pattern == "all" or fnmatch(name, pattern) or fnmatch(name.partition(".")[0], pattern)


def duration(seconds: float) -> str:
    unit, scale = next(
        (u, s) for u, s in (("s ", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)) if seconds * s >= 1
    )
    return f"{seconds * scale:7.2f} {unit}"


def mean_of(ratios: list[float]) -> str:
    good = [ratio for ratio in ratios if ratio]
    mean = geometric_mean(good) if good else 0
    return f"{mean:.2f}x geometric mean, {len(good)}/{len(ratios)} workloads ran right"


def machine_limits(candidate: Side, args: argparse.Namespace) -> dict[str, float]:
    """Operations and bytes a second; empty for a GPU whose figures were not given."""
    if args.roofline:
        return {"flops": args.roofline[0] * 1e9, "bytes": args.roofline[1] * 1e9}
    if args.device == "cuda":
        return {}
    command = [candidate.python, ROOFLINE]
    return json.loads(subprocess.check_output(command, env=candidate.environment))


def redraw_chart(
    ratios: dict[str, float], names: list[str], peer: str, args: argparse.Namespace
) -> None:
    """Draws the bars whose workloads all ran right."""
    bars = {}
    for label, pattern in chart.patterns(args.device).items():
        members = [ratios.get(name, 0.0) for name in names if covers(pattern, name)]
        if all(members):
            bars[label] = geometric_mean(members)
    machine = args.chart or ("GPU" if args.device == "cuda" else f"{os.cpu_count()} CPU cores")
    release = ".".join(peer.removeprefix("torch ").split(".")[:2])
    chart.redraw(args.device, f"{machine}, PyTorch {release}", bars)
    print(f"drew {len(bars)} bars of {chart.CHART}")


def parse_arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--reference", required=True, metavar="PYTHON")
    parser.add_argument("--candidate", required=True, metavar="PYTHON")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument(
        "--only", nargs="+", action="extend", metavar="GLOB", help="workloads or groups"
    )
    parser.add_argument(
        "--timeout", type=float, default=180, metavar="SECONDS", help="for a set-up or a turn"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    parser.add_argument(
        "--roofline",
        nargs=2,
        type=float,
        metavar=("GFLOP/S", "GB/S"),
        help="the machine's limits; those of a CPU are otherwise measured",
    )
    parser.add_argument(
        "--chart", metavar="MACHINE", help="the chart's caption; with it, --only redraws bars too"
    )
    return parser, parser.parse_args()


def main() -> int:
    parser, args = parse_arguments()
    sides = [Side("reference", args.reference), Side("candidate", args.candidate)]
    facts = json.loads(subprocess.check_output([args.reference, WORKLOADS, args.device]))
    names = [
        name
        for name in (*START, *facts)
        if any(covers(glob, name) for glob in args.only or ["all"])
    ]
    if not names:
        parser.error("no workload selected")
    try:
        theirs, ours = (run_once(side, "start.import", args)[-1] for side in sides)
    except Failure as failure:
        print(f"speed: nothing measured, {failure}")
        return 1
    if not (theirs.startswith("torch ") and ours.startswith("rushlight ")):
        parser.error(f"this would compare {ours} with {theirs}, not rushlight with PyTorch")

    print(f"reference: {theirs}; candidate: {ours}; device: {args.device}")
    limits = machine_limits(sides[1], args)
    if limits:
        print(f"roofline: {limits['flops'] / 1e9:.0f} GFLOP/s, {limits['bytes'] / 1e9:.1f} GB/s")
    header = f"{'workload':26}{'reference':>11}{'candidate':>11}{'ratio':>8}{'roofline':>10}"
    print(f"{header}{'peak RSS, MB':>16}")
    ratios = dict.fromkeys(names, 0.0)
    for name in names:
        try:
            got = (
                measure_start(name, sides, args)
                if name in START
                else measure(name, facts[name], sides, args)
            )
        except Failure as failure:
            print(f"{name:26} FAIL {failure}", flush=True)
            continue
        ratios[name] = got.seconds[0] / got.seconds[1]
        times, peaks = (
            " ".join(map(duration, got.seconds)),
            "".join(f"{peak:8.0f}" for peak in got.megabytes),
        )
        needs = facts.get(name, {})
        least = max((needs.get(what, 0) / rate for what, rate in limits.items()), default=0)
        share = f"{least / got.seconds[1]:.0%}" if least else ""
        print(f"{name:26} {times}{ratios[name]:8.2f}{share:>10}{peaks}{got.note}", flush=True)

    for group in dict.fromkeys(name.partition(".")[0] for name in names):
        print(f"{group}: {mean_of([r for name, r in ratios.items() if covers(group, name)])}")
    print(f"speed: {mean_of(list(ratios.values()))}")
    if args.chart or not args.only:
        redraw_chart(ratios, list(facts), theirs, args)
    return int(not all(ratios.values()))


if __name__ == "__main__":
    sys.exit(main())
