"""Jobs of several ranks, on this machine and over shared memory. on_ranks.py has their programs."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from sampling import EVERYTHING, require

PROGRAM = Path(__file__).with_name("on_ranks.py")
GPT = Path(__file__).parents[2] / "examples" / "train_gpt.py"
CHECKS = [
    "values",
    "transforms",
    "loops",
    "programs_that_differ",
    "tensor_parallel",
    "data_parallel",
    "failing_run",
]
# Runs a script whose second checkpoint kills the rank, once it has written a part.
DIES_WHILE_SAVING = """
import resource, runpy, signal, sys, treadle

def save_and_limit(*arguments, save=treadle.save_checkpoint):
    save(*arguments)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

treadle.save_checkpoint = save_and_limit
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "^tcp,openib,ofi,uct",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def run(ranks, *arguments, apart=False, **variables):
    """The status and the output of Python on so many ranks, or with none without mpirun."""
    if ranks and not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    launcher = ["mpirun", "-n", str(ranks)] if ranks else []
    if apart:  # As if each had a machine with an idle core, so that exchanges get their thread.
        launcher += [
            "--bind-to",
            "none",
            "env",
            "OMPI_COMM_WORLD_LOCAL_SIZE=1",
            "TREADLE_THREADS=1",
        ]
    job = subprocess.run(
        [*launcher, sys.executable, *arguments],
        env=os.environ | OPEN_MPI | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    return job.returncode, job.stdout


def succeed(ranks, *arguments, **variables):
    status, output = run(ranks, *arguments, **variables)
    assert status == 0, output
    return output


@pytest.mark.parametrize("ranks", [2, 3] if EVERYTHING else [2])
def test_ranks_equal_one(ranks):
    output = succeed(ranks, PROGRAM, *CHECKS, apart=ranks == 2)
    assert output.count(f"of {ranks} is done, by mpi") == ranks


def test_one_rank_needs_no_mpi():
    checks = CHECKS if EVERYTHING else ["tensor_parallel"]
    output = succeed(0, PROGRAM, *checks, TREADLE_MPI_LIBRARY="/missing")
    assert "rank 0 of 1 is done, by none" in output


def test_two_ranks_train_a_gpt_as_one_does_and_resume(tmp_path):
    def final_loss(ranks, *arguments):
        output = succeed(ranks, GPT, "--steps", "20", *arguments)
        (loss,) = re.findall(r"^final loss (\d\.\d{6})$", output, re.MULTILINE)
        return float(loss)

    alone, killed = tmp_path / "alone", tmp_path / "killed"
    assert final_loss(2, "--checkpoint", alone) == pytest.approx(final_loss(0), abs=1e-3)
    status, output = run(2, "-c", DIES_WHILE_SAVING, GPT, "--steps", "20", "--checkpoint", killed)
    assert status != 0
    assert f"signal {signal.SIGXFSZ.value}" in output
    assert treadle.load_checkpoint(killed)["step"] == 10
    assert {*tmp_path.iterdir()} == {alone, killed}
    final_loss(2, "--checkpoint", killed)
    assert killed.read_bytes() == alone.read_bytes()


def test_a_device_with_its_own_memory():
    checks = ["programs_that_differ", *["tensor_parallel", "failing_run"] * EVERYTHING]
    output = succeed(2, PROGRAM, *checks, TREADLE_DEVICE=require("webgpu"))
    assert output.count("is done, by mpi") == 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_cuda(gpu, ranks):
    """NCCL takes only ranks that have a GPU each."""
    gpus = sum(device.name.startswith("cuda:") for device in treadle.devices())
    output = succeed(ranks, PROGRAM, *CHECKS, TREADLE_DEVICE="cuda", NCCL_SOCKET_IFNAME="lo")
    assert output.count(f"is done, by {'nccl' if gpus >= ranks else 'mpi'}") == ranks


def test_a_lone_rank_gets_all_cores(monkeypatch):
    monkeypatch.delenv("TREADLE_THREADS", raising=False)
    alone = succeed(0, PROGRAM, "threads").splitlines()[0]
    assert alone in succeed(1, PROGRAM, "threads")
    half = max(int(alone.split()[0]) // 2, 1)
    assert succeed(2, PROGRAM, "threads").count(f"{half - (half >= 8)} threads") == 2


@pytest.mark.parametrize(
    ("program", "messages"),
    [
        ("shapes_differ", ["all_reduce on float32[2], ..., float32[3]", "..., float32[4]"]),
        ("reductions_differ", ["rank 1 calls all_reduce (mean) on float32[2]"]),
        ("axes_differ", ["rank 1 calls all_gather along axis 1 on"]),
        ("one_raises", ["ZeroDivisionError", "rank 1 of 2 ends with status 1"]),
        ("one_leaves", ["rank 0 calls all_reduce on int32[], but rank 1 has ended"]),
    ],
)
def test_a_fault_ends_the_job(program, messages):
    status, output = run(2, PROGRAM, program)
    assert status != 0
    assert "is done" not in output
    assert all(message in output for message in messages), output


def test_a_missing_library_is_named():
    status, output = run(1, PROGRAM, TREADLE_MPI_LIBRARY="libmissing.so")
    assert status != 0
    assert "libmissing.so was not found (install Open MPI or MPICH" in output
