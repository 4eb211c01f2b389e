import importlib.util
import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from corpora import HAS_REAL_DATA, SHARED
from filelock import FileLock

from speechkit.cli import main

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """once(name, build) gives a folder that `build(folder)` filled, once for all test workers."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def make(name, build):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                build(folder)
                done.touch()
        return folder

    return make


@pytest.fixture(scope="session")
def real_data(once):
    """The folder of real corpora and peers' outputs. Read it, never write to it."""
    if "SPEECHKIT_TEST_DATA" in os.environ:
        return Path(os.environ["SPEECHKIT_TEST_DATA"])
    if not HAS_REAL_DATA:
        pytest.skip("needs the real corpora: set SPEECHKIT_TEST_DATA")
    unpack = [sys.executable, SHARED / "unpack.py"]
    return once("real_data", lambda folder: subprocess.run([*unpack, folder], check=True))


@pytest.fixture(scope="session")
def speechkit():
    """Run the installed command, check its status and that no library spoke, and return the process."""

    def run(*arguments, status=0, **options):
        command = [Path(sys.executable).with_name("speechkit"), *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900, **options)
        assert process.returncode == status, process.stderr
        assert not re.search(r"Traceback|Warning|WARNING|\[W\d", process.stderr), process.stderr
        return process

    return run


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """The command in this process, where a traceback is an exception. Returns its status and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    log = logging.getLogger("speechkit")

    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            for name in "handlers", "propagate", "level":
                patch.setattr(log, name, [] if name == "handlers" else getattr(log, name))
            patch.setattr(sys, "argv", ["speechkit", *map(str, arguments)])
            main()
        log.setLevel(log.level)  # clears the loggers' cached levels
        return stop.value.code, capsys.readouterr().err

    return run


@pytest.fixture(scope="session")
def tiny_run(once, speechkit):
    """A work folder after stages 0 to 5 of the tiny recipe. Copy it before writing to it."""
    return once(
        "tiny_run", lambda work: speechkit("run", "-c", "tiny", "--stop-stage", 5, "--work-dir", work)
    )


@pytest.fixture(scope="session")
def deployed(once, tiny_run, speechkit):
    """The same after stages 6 and 7."""

    def build(work):
        shutil.copytree(tiny_run, work, dirs_exist_ok=True)
        no_tools = os.environ | {"PATH": ""}
        speechkit("run", "-c", "tiny", "--stage", 6, "--stop-stage", 7, "--work-dir", work, env=no_tools)

    return once("deployed", build)


@pytest.fixture
def short_run(tiny_run, tmp_path):
    """short_run(name, utterances) makes a work folder with tiny's dictionary and the start of its lists."""

    def make(name="work", utterances=48):
        work = tmp_path / name
        for part, count in (("train", utterances), ("dev", 7), ("test", 5)):
            (work / "data" / part).mkdir(parents=True)
            rows = map(json.loads, (tiny_run / "data" / part / "data.list").read_text().splitlines()[:count])
            lines = (json.dumps(row | {"wav": str(tiny_run / row["wav"])}) + "\n" for row in rows)
            (work / "data" / part / "data.list").write_text("".join(lines))
        for file in ("dict/lang_char.txt", "dict/bpe.model", "train/global_cmvn"):
            (work / "data" / file).parent.mkdir(exist_ok=True)
            shutil.copy(tiny_run / "data" / file, work / "data" / file)
        return work

    return make


@pytest.fixture(scope="session")
def world():
    if not importlib.util.find_spec("pyworld"):
        pytest.skip("needs the tts extra")


@pytest.fixture(scope="session")
def tiny_voice(world, once, speechkit):
    """A work folder in which tiny_tts has run. Read it, never write to it."""
    return once("tiny_tts", lambda folder: speechkit("run", "-c", "tiny_tts", "--work-dir", folder))
