"""Timing the two sides of a case in turns."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

SPEECHKIT = Path(sys.executable).with_name("speechkit")
WORKER = Path(__file__).with_name("worker.py")


@dataclass
class Side:
    """One way to do a job: as a process, as a call in a warm one, or both."""

    command: Sequence | None = None
    call: Sequence | None = None
    """The name of a function in jobs.py, and its arguments."""
    cwd: Path | None = None
    python: str = sys.executable
    environment: dict = field(default_factory=dict)
    remove: Sequence[Path] = ()
    """Deleted before each run."""
    inner: Callable[[str], float] | None = None
    """Stands in for `call`: the seconds of the work itself, from the command's messages."""


@dataclass
class Case:
    feature: str
    input: str
    ours: Side
    peer: str = ""
    peers: Sequence[Side] = ()
    """The peer under several settings. Only the quickest of the first round goes on."""
    check: Callable[[], None] | None = None
    """Raises unless both sides made the same thing."""


def step(*words, **more):
    """A speechkit command, and the same through the Python function behind it."""
    return Side([SPEECHKIT, *words], ["command", *words], **more)


def once(*call, python=sys.executable, **more):
    """A function of jobs.py, also as a script that calls it once."""
    return Side([python, WORKER, json.dumps(list(call), default=str), "--once"], call, python=python, **more)


def timed(*command, cwd=None, environment=None):
    """Seconds, peak megabytes of the largest process, and messages. A small launcher measures the memory,
    since a child's peak starts from its parent's."""
    with tempfile.TemporaryFile("w+") as messages, tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        status = subprocess.call(
            ["time", "-f", "%M", "-o", peak.name, *map(str, command)],
            cwd=cwd,
            env=os.environ | (environment or {}),
            stdout=messages,
            stderr=messages,
        )
        seconds = time.perf_counter() - started
        messages.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{messages.read()[-3000:]}")
        return seconds, int(peak.read()) / 1024, messages.read()


def _clear(side):
    for path in side.remove:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _process(side, **environment):
    _clear(side)
    seconds, peak, messages = timed(*side.command, cwd=side.cwd, environment=side.environment | environment)
    return {"cli": seconds, "peak": peak} | ({"python": side.inner(messages)} if side.inner else {})


def _warm(side, stack):
    """A function that times one more call in a process that has already made one."""
    messages = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
    command = [side.python, WORKER, json.dumps(list(side.call), default=str)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": messages}
    worker = subprocess.Popen(command, cwd=side.cwd, env=os.environ | side.environment, text=True, **pipes)
    stack.enter_context(worker)

    def call():
        _clear(side)
        print(file=worker.stdin, flush=True)
        if not (answer := worker.stdout.readline()):
            messages.seek(0)
            sys.exit(f"{side.call} failed:\n{messages.read()[-3000:]}")
        return {"python": float(answer)}

    call()
    return call


def _in_turns(ours, peers, runs):
    """Each side's medians."""
    mine, theirs = [], []
    for _ in range(runs):
        mine.append(ours())
        if peers:
            tried = [(peer(), peer) for peer in peers]
            result, quickest = min(tried, key=lambda pair: next(iter(pair[0].values())))
            theirs.append(result)
            peers = [quickest]
    return [
        {key: statistics.median(r[key] for r in rows) for key in (rows or [{}])[0]} for rows in (mine, theirs)
    ]


def measure(case, runs):
    """Our figures and the peer's: cli and python in seconds, peak in MB, and our first run's seconds."""
    ours, theirs = {}, {}
    with ExitStack() as stack:
        case.ours.environment["NUMBA_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        if case.ours.command:
            first = _process(case.ours)["cli"]
            peers = [lambda peer=peer: _process(peer) for peer in case.peers if peer.command]
            ours, theirs = _in_turns(lambda: _process(case.ours), peers, runs)
            if os.listdir(case.ours.environment["NUMBA_CACHE_DIR"]):
                ours["first"] = first
        if case.ours.call:
            peers = [_warm(peer, stack) for peer in case.peers if peer.call]
            for side, more in zip(
                (ours, theirs), _in_turns(_warm(case.ours, stack), peers, runs), strict=True
            ):
                side |= more
    if case.check and case.peers:
        case.check()
    return ours, theirs
