"""Runs clang-tidy over the configured build, skipping files that have passed as they now are.

A file's key covers its command, the contents of all that it includes, the checks and the tool. It
does not cover the clone's path, so all clones share one cache.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATABASE = ROOT / "build" / "compile_commands.json"
TIDY, SCAN = "clang-tidy-19", "clang-scan-deps-19"


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def inputs_by_source(jobs: int) -> dict[str, list[str]]:
    scan = output_of(
        SCAN, f"-compilation-database={DATABASE}", "-format=experimental-full", "-j", str(jobs)
    )
    units = json.loads(scan)["translation-units"]
    return {c["input-file"]: c["file-deps"] for unit in units for c in unit["commands"]}


def keys_by_source(jobs: int) -> dict[Path, str]:
    # The lines after the first name the machine's processor.
    version = output_of(TIDY, "--version").splitlines()[0]
    inputs = inputs_by_source(jobs)
    keys = {}
    for entry in json.loads(DATABASE.read_text()):
        source = Path(entry["file"]).resolve()
        if not source.is_relative_to(ROOT) or source.is_relative_to(DATABASE.parent):
            continue
        settings = [str(p) for folder in source.parents if (p := folder / ".clang-tidy").exists()]
        contents = sorted({digest(path) for path in [*inputs[entry["file"]], *settings]})
        # The clone's path as CMake spells it, which may lead through a link.
        command = entry["command"].replace(str(Path(entry["directory"]).parent), "")
        keys[source] = hashlib.sha256(json.dumps([version, command, contents]).encode()).hexdigest()
    return keys


def passes(source: Path, record: Path) -> bool:
    run = subprocess.run(
        [TIDY, "--quiet", f"-p={DATABASE.parent}", str(source)], capture_output=True, text=True
    )
    if run.returncode == 0:
        record.touch()
    else:
        report = run.stdout + re.sub(r"(?m)^\d+ warnings? generated\.\n", "", run.stderr)
        print(report.replace(f"{DATABASE.parent}/include/rushlight", f"{ROOT}/src"), flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], help="files or folders")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()

    args.cache.mkdir(parents=True, exist_ok=True)
    records = {
        source: args.cache / key
        for source, key in keys_by_source(args.jobs).items()
        if any(source.is_relative_to(path.resolve()) for path in args.paths)
    }
    if not records:
        parser.error("the build has no source there")
    due = {source: record for source, record in records.items() if not record.exists()}
    print(f"{len(due)} of {len(records)} files to check", flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(passes, due, due.values()))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
