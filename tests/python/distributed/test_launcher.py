"""`torchrun`, on one node and on two."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from environments import ECOSYSTEM_PYTHON
from on_ranks import TORCHRUN

EXAMPLES = Path(__file__).parents[3] / "examples"
PRELUDE = """
import os, signal, sys, time
import rushlight as torch
from rushlight import distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
"""


def start(folder, body, *options, prefix=(), **environment):
    script = folder / f"script{len(os.listdir(folder))}.py"
    script.write_text(PRELUDE + body)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*prefix, *TORCHRUN, "--monitor-interval=0.02", *options, script, "--own-flag"]
    return subprocess.Popen(command, env=os.environ | environment, cwd=folder, **pipes)


def finish(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def test_the_error_shown_is_that_of_the_rank_that_failed_first(tmp_path):
    body = (
        "if rank == 1: raise KeyError('the cause')\nif rank == 2: time.sleep(600)\ndist.barrier()"
    )
    status, _, err = finish(start(tmp_path, body, "--nproc-per-node=3"))
    summary = err.rpartition("torchrun: ")[2]
    assert status == 1 and summary.startswith("rank 1") and summary.endswith("'the cause'\n")


def test_survivors_of_a_killed_rank_raise_and_the_job_restarts(tmp_path):
    body = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.barrier()
if rank == 0 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    os.kill(os.getpid(), signal.SIGKILL)
try:
    dist.all_reduce(x := torch.ones(1))
    print(x.item(), sys.argv[1])
except RuntimeError as error:
    print("lost the connection to rank 0" in str(error))
"""
    options = "--nproc_per_node=2", "--max-restarts=1", "--tee=1:1", "-r=0:1", "--log-dir=logs"
    status, out, err = finish(start(tmp_path, body, *options))
    assert (status, out) == (0, "[default1]:True\n[default1]:2.0 --own-flag\n")
    assert "restarting, because rank 0" in err and "signal 9" in err
    assert next(tmp_path.glob("logs/*/attempt_1/0/stdout.log")).read_text() == "2.0 --own-flag\n"


def tcp_addresses(pid):
    inodes = {os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [table.read_text() for table in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in inodes}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_one_node_stays_on_loopback_and_its_ranks_end_with_it(tmp_path, number):
    body = "os.write(1, b'%d\\n' % os.getpid())\ntime.sleep(600)"
    launcher = start(tmp_path, body, "--nproc-per-node=2", "--master-addr=0.0.0.0")
    pids = [int(launcher.stdout.readline()) for _ in range(2)]
    try:
        assert [tcp_addresses(pid) for pid in [launcher.pid, *pids]] == [{"0100007F"}] * 3
    finally:
        launcher.send_signal(number)
    assert finish(launcher)[0] == (128 + number if number == signal.SIGTERM else -number)
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_failure_on_one_node_stops_the_other(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        endpoint = f"--rdzv-endpoint=127.0.0.1:{probe.getsockname()[1]}"
    body = "if rank == 1: sys.exit(3)\ntime.sleep(600)"
    nodes = [start(tmp_path, body, "--nnodes=2", "--rdzv-backend=c10d", endpoint) for _ in range(2)]
    for status, _, err in map(finish, nodes):
        assert status == 1 and "torchrun: rank 1" in err and "status 3" in err


@pytest.fixture
def two_hosts():
    """Commands that run a program in each of two new network namespaces, which a cable joins."""
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("network namespaces need `ip`, and the right to make them")
    holder = ["unshare", "--net", "sh", "-c", "echo; read line"]
    holders = [
        subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in "ab"
    ]
    hosts = [
        ["nsenter", "--net", f"--target={each.pid}"] for each in holders if each.stdout.readline()
    ]
    try:
        cable = f"ip link add cable type veth peer name cable netns {holders[1].pid}".split()
        if subprocess.run([*hosts[0], *cable]).returncode:
            pytest.skip("this kernel has no virtual Ethernet")
        for number, host in enumerate(hosts, 1):
            setup = (
                f"ip addr add 10.9.0.{number}/24 dev cable; ip link set cable up; ip link set lo up"
            )
            subprocess.run([*host, "sh", "-ec", setup], check=True)
        yield hosts
    finally:
        for each in holders:
            each.communicate(b"\n")


def test_training_and_experts_across_two_network_namespaces(tmp_path, two_hosts):
    body = """
import test_data_parallel
import test_deep_ep
test_data_parallel.test_training.body(rank, 2)
buffer = test_deep_ep.check_both_modes(rank, [5, 3])
assert test_deep_ep.windows_mapped() == 0
print("passed", os.environ["GROUP_RANK"])
"""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    options = "--nnodes=2", "--master-addr=10.9.0.1"
    nodes = [
        start(tmp_path, body, *options, f"--node-rank={i}", prefix=host, PYTHONPATH=path)
        for i, host in enumerate(two_hosts)
    ]
    assert [*map(finish, nodes)] == [(0, "passed 0\n", ""), (0, "passed 1\n", "")]


def test_the_example_learns_the_same_on_one_rank_and_on_two():
    def losses(count):
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        command += [EXAMPLES / "train_data_parallel.py", "--epochs=2", "--samples=256"]
        printed = subprocess.check_output(
            command, env=os.environ | {"USE_RUSHLIGHT": "1"}, text=True
        )
        return [float(line.split()[-1]) for line in printed.splitlines()]

    alone = losses(1)
    assert alone[1] < alone[0] and losses(2) == pytest.approx(alone, abs=2e-4)


def test_the_expert_example_agrees_with_one_process():
    command = [*TORCHRUN, "--nproc-per-node=2", EXAMPLES / "expert_parallel.py"]
    printed = subprocess.check_output(command, env=os.environ | {"USE_RUSHLIGHT": "1"}, text=True)
    errors = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(errors) == 2 and max(errors) < 2**-6


def test_transformers_shards_a_model(tmp_path):
    program = Path(__file__).parents[1] / "programs" / "shard_transformers.py"
    command = [ECOSYSTEM_PYTHON, *TORCHRUN[1:], "--nproc-per-node=2", program, tmp_path]
    settings = {"USE_RUSHLIGHT": "1", "RUSHLIGHT_SIMULATOR": "0", "CUDA_VISIBLE_DEVICES": ""}
    errors = subprocess.check_output(command, env=os.environ | settings, text=True).split()
    assert len(errors) == 6 and max(map(float, errors)) < 1e-5


@pytest.mark.parametrize("option", ["--nnodes=1:4", "--rdzv-backend=etcd", "--node-rank=1"])
def test_what_it_cannot_do_is_named(option):
    from rushlight.distributed import run

    with pytest.raises(SystemExit, match="not supported by rushlight|no node 1"):
        run.main([option, "script.py"])
