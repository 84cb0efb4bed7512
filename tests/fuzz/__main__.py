"""Runs fuzzers one after another, each in a child process that is watched.

A child reads one seed a line. It describes the case on standard error, and answers on standard
output with a line of fields between tabs: "pass" or "fail", and then a label for each thing that
the case reached. It says "ready" first.
"""

import argparse
import itertools
import os
import random
import select
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

COMPILER = Path(__file__).parents[2] / "build" / "compiler_fuzz"
# With the number of cases that --quick runs.
FUZZERS = {
    "checkpoint": 400, "ir": 300, "cache": 12, "dlpack": 1000, "store": 100, "compiler": 20,
    "ops": 60,
}  # fmt: skip
CASE_CPU_SECONDS = 30
CASE_SECONDS = 180
MEMORY_BYTES = 2 << 30
MOST_FINDINGS = 5


class Child:
    def __init__(self, name, log, folder):
        command = [COMPILER] if name == "compiler" else [sys.executable, "-m", "fuzz.worker", name]
        settings = {
            "RUSHLIGHT_SIMULATOR": "1", "RUSHLIGHT_NUM_THREADS": "1", "OMP_NUM_THREADS": "1",
            "COMPILER_FUZZ": str(COMPILER),
        }  # fmt: skip
        self.log = log
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True,
            env=settings | os.environ | {"TMPDIR": folder}, start_new_session=True,
        )  # fmt: skip
        if (answer := self._answer()) != ["ready"]:
            self.stop()
            sys.exit(f"{self.account()}\nthe fuzzer {name} did not start: {answer[-1]}")

    def run(self, seed):
        self.log.truncate(0)
        print(seed, file=self.process.stdin, flush=True)
        return self._answer()

    def account(self):
        self.log.seek(0)
        return self.log.read().decode(errors="replace")

    def stop(self):
        os.killpg(self.process.pid, 9)
        self.process.wait()

    def _usage(self):
        """Seconds on the processor, and resident bytes."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks = int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")

    def _answer(self):
        deadline, before = time.monotonic() + CASE_SECONDS, self._usage()[0]
        while not select.select([self.process.stdout], [], [], 0.05)[0]:
            used, resident = self._usage()
            if used - before > CASE_CPU_SECONDS or time.monotonic() > deadline:
                return ["fail", "a hang"]
            if resident > MEMORY_BYTES:
                return ["fail", "runaway memory"]
        if line := self.process.stdout.readline():
            return line.rstrip("\n").split("\t")
        status = os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT).si_status
        return ["fail", f"a crash with status {status}"]


def fuzz(name, seeds, seconds, is_verbose):
    """Returns the number of findings."""
    reached, cases, findings, child = Counter(), 0, 0, None
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "a+b", 0) as log:
        try:
            for seed in seeds:
                if time.monotonic() - start > seconds or findings == MOST_FINDINGS:
                    break
                child = child or Child(name, log, folder)
                verdict, *labels = child.run(seed)
                cases += 1
                reached.update(labels)
                if is_verbose or verdict != "pass":
                    print(child.account())
                if verdict != "pass":
                    findings += 1
                    print(f"FINDING, {labels[-1]}: ./dev fuzz {name} --case {seed}\n", flush=True)
                    if labels[-1] != "a failed check":
                        child.stop()
                        child = None
        finally:
            if child:
                child.stop()
    print(f"{name}: {cases} cases in {time.monotonic() - start:.0f} s, {findings} findings")
    for label, count in sorted(reached.items()):
        print(f"{count:10}  {label}")
    sys.stdout.flush()
    return findings


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description="Runs the fuzzers.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FUZZERS))
    parser.add_argument("--seconds", type=float, default=600, help="for each fuzzer")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--seed", type=int, help="of the first case; random by default")
    which.add_argument("--case", type=int, metavar="SEED", help="show and run this case alone")
    which.add_argument("--quick", action="store_true", help="the few fixed cases that CI runs")
    options = parser.parse_args()
    if unknown := set(options.names) - FUZZERS.keys():
        parser.error(f"there is no fuzzer {min(unknown)}")
    first = random.randrange(10**12) if options.seed is None else options.seed
    if not 0 <= (options.case or first) < 2**63:
        parser.error("a seed is a number from 0 to 2**63 - 1")
    if options.case is None and not options.quick:
        print(f"Seeds count up from {first}.")
    findings = 0
    for name in options.names or FUZZERS:
        seeds = range(FUZZERS[name]) if options.quick else itertools.count(first)
        is_replay = options.case is not None
        findings += fuzz(name, [options.case] if is_replay else seeds, options.seconds, is_replay)
    return 1 if findings else 0


sys.exit(main())
