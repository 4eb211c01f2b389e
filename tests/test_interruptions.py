"""Kills and full disks in every step of both pipelines, each restart compared with an unbroken run."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[1] / "tools" / "stress_interruptions.py"
PIPELINES = pytest.mark.parametrize(
    ("pipeline", "points"),
    [
        ("asr", 20),
        pytest.param(
            "tts", 12, marks=pytest.mark.skipif(not find_spec("pyworld"), reason="needs the tts extra")
        ),
    ],
)


def stress(pipeline, points, *options, under=()):
    command = [*under, sys.executable, TOOL, pipeline, "--points", points, "--per-step", 2, *options]
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr
    assert int(process.stdout.splitlines()[-1].split()[0]) >= points


@PIPELINES
def test_a_killed_run_ends_like_an_unbroken_one(pipeline, points):
    stress(pipeline, points)


@PIPELINES
def test_a_run_that_filled_the_disk_ends_like_an_unbroken_one(pipeline, points, tmp_path):
    small_disk = "unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"', tmp_path
    if subprocess.run(["env", *small_disk, "true"], capture_output=True).returncode:
        pytest.skip("needs a user namespace, to mount a small file system in")
    stress(pipeline, points // 2, "--disk", tmp_path, under=small_disk)
