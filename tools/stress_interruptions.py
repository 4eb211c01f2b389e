"""Interrupt `speechkit run` at seeded points, restart it, and compare its files with an unbroken run's.

    python tools/stress_interruptions.py asr --points 60
    python tools/stress_interruptions.py tts --points 40 --disk DIR

A point is one of a step's writes, renames or deletions, or a moment shortly after it. There the run gets
SIGKILL. With --disk, an empty folder on a small file system of its own, that file system is filled instead.
Each round takes one work folder from nothing to the last stage, with --per-step points in every step.
"""

import argparse
import contextlib
import functools
import hashlib
import http.server
import importlib
import json
import os
import random
import re
import shutil
import signal
import sys
import tarfile
import tempfile
import threading
import traceback
import zipfile
from collections import Counter
from pathlib import Path

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate"}
STEP_BEGINS = re.compile(r"/log/([\w-]+)\.log$|/(report)\.lock$")
TIMED = re.compile(r"(^|/)(\.ledger|log|tensorboard)/|/(rtf|report\.html)$")
"""Files that hold clock times. They must exist, but may differ."""
CHECKPOINT = re.compile(r"/(epoch|step)_[\d_]+\.pt$")
LARGEST_DISK = 2**30


def asr_arguments(scratch):
    """Stages -1 to 7 with shards, on part of the bundled speech, served from loopback in AISHELL's layout."""
    from speechkit.data.corpora import tiny

    corpus, mirror, lines = scratch / "data_aishell", scratch / "mirror", []
    for name, utterances in tiny.unpack(scratch / "tiny").items():
        (folder := corpus / "wav" / name / "S1").mkdir(parents=True)
        for utterance in utterances[: 12 if name == "train" else 2]:
            shutil.copy(utterance.audio.path, folder)
            lines.append(f"{utterance.key} {utterance.text}\n")
    (corpus / "transcript").mkdir()
    (corpus / "transcript/aishell_transcript_v0.8.txt").write_text("".join(lines))
    mirror.mkdir()
    with tarfile.open(archive := mirror / "data_aishell.tgz", "w:gz", compresslevel=1) as tar:
        tar.add(corpus, corpus.name)
    handler = type("Quiet", (http.server.SimpleHTTPRequestHandler,), {"log_message": lambda *_: None})
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=mirror))
    server.handle_error = lambda *_: None  # a killed client hangs up
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {
        "base": ["aishell", "mini"],
        "corpus": {"url": f"http://127.0.0.1:{server.server_port}", "parts": [corpus.name]},
        "corpus.sizes": {corpus.name: archive.stat().st_size},
        "data": {"type": "shard", "shard_size": 5},
        "tokens.type": "bpe",
        "model.encoder.blocks": 1,
        "train": {"max_epoch": 3, "batch_size": 4, "keep_epochs": 2, "checkpoint_minutes": 1e-9},
        "average.num": 2,
        "decode.beam": 2,
        "runtime": {"tune_utterances": 1, "beam": 6, "min_active": 10, "nbest": 2},
    }
    (scratch / "asr.yaml").write_text(json.dumps(settings))
    return ["-c", str(scratch / "asr.yaml"), "--stage", "-1"]


def tts_arguments(scratch):
    from speechkit.config.layers import bundled_recipes

    labels = sorted(bundled_recipes()["tiny_tts"].parent.glob("corpus/label_*/*.lab"))
    (scratch / "ids").write_text("".join(f"{path.stem}\n" for path in labels[:6]))
    sets = f"corpus.ids={scratch / 'ids'}", "corpus.counts=4,1,1", "train.max_epoch=2"
    return ["-c", "tiny_tts", *(f"--set={s}" for s in (*sets, "train.checkpoint_minutes=1e-9"))]


class Watcher:
    """An audit hook that counts each step's changes to files, and strikes at the first point it reaches."""

    def __init__(self, work, points, strike, journal):
        self.work, self.points, self.strike, self.journal = str(work), points, strike, journal
        self.step, self.count, self.struck = None, 0, False

    def __call__(self, event, arguments):
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            if not (path := str(arguments[0])).startswith(self.work):
                return
            if begins := STEP_BEGINS.search(path):
                self.step, self.count = begins[1] or begins[2], 0
        elif event not in CHANGES:
            return
        if self.struck or not self.step:
            return
        self.count += 1
        os.write(self.journal, f"{self.step}\n".encode())
        if (waiting := self.points.get(self.step)) and self.count > waiting[0][0]:
            self.struck = True
            os.write(self.journal, b"struck\n")
            self.strike(waiting[0][1])


def kill(lateness):
    if lateness:
        threading.Timer(lateness * 0.02, os.kill, (os.getpid(), signal.SIGKILL)).start()
    else:
        os.kill(os.getpid(), signal.SIGKILL)


def fill(ballast, lateness):
    """Leave no room, or so little that a later write is cut short."""
    with open(ballast, "wb") as file:
        room = shutil.disk_usage(ballast).free - int(lateness**3 * 200_000)
        os.posix_fallocate(file.fileno(), 0, max(room, 1))


def run(arguments, work, points, strike):
    """The command in a forked process, to save importing torch again: its status, messages and journal."""
    from speechkit.cli import main

    with tempfile.TemporaryFile("w+") as messages, tempfile.TemporaryFile("w+") as journal:
        if not (child := os.fork()):
            status = 0
            try:
                for stream in 1, 2:
                    os.dup2(messages.fileno(), stream)
                sys.argv = ["speechkit", "run", *arguments, "--work-dir", str(work), "--set=device=cpu"]
                sys.addaudithook(Watcher(work, points, strike, journal.fileno()))
                main()
            except SystemExit as stop:
                status = stop.code
            except BaseException:
                status = traceback.print_exc() or 70
            os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        messages.seek(0)
        journal.seek(0)
        return status, messages.read(), journal.read().split()


def contents(work):
    """A digest of every file, hidden ones included, by its name."""
    found = {}
    for path in filter(Path.is_file, work.rglob("*")):
        name, data = str(path.relative_to(work)), path.read_bytes()
        if name.endswith("metrics.jsonl"):  # the last line may be cut, and the next run drops it
            rows = [json.loads(line) for line in data.splitlines(keepends=True) if line.endswith(b"\n")]
            data = repr([(row["split"], row["step"], row["loss"]) for row in rows]).encode()
        found[name] = "" if TIMED.search(name) else hashlib.sha256(data).hexdigest()
    return found


def partial_files(work, whole):
    """The visible files of an interrupted run that are not what they will be in the end."""
    for name, digest in contents(work).items():
        if "/." in f"/{name}" or name.endswith("metrics.jsonl") or digest == whole.get(name):
            continue
        if not (CHECKPOINT.search(name) and zipfile.is_zipfile(work / name)):
            yield name


def one_round(arguments, work, points, strike, whole, ballast):
    """Yield the step of each interruption, until a run gets to the end."""
    while True:
        status, messages, journal = run(arguments, work, points, strike)
        ballast.unlink(missing_ok=True)
        if "struck" not in journal:
            break
        step = journal[-2]
        points[step].pop(0)
        said = status == 0 or (
            status == 1 and re.search(r"(?m)^error: .*(No space left|disk full)", messages)
        )
        if "Traceback" in messages or not (said or status == -signal.SIGKILL):
            sys.exit(f"interrupted in {step}, the run ended with status {status}:\n{messages}")
        if partial := list(partial_files(work, whole)):
            sys.exit(f"interrupted in {step}, the run left these unfinished files in view: {partial}")
        if status:
            yield step
    if status:
        sys.exit(f"the restart failed:\n{messages}")
    found = contents(work)
    if differing := sorted(name for name in found | whole if found.get(name) != whole.get(name)):
        sys.exit(f"these files differ from those of an unbroken run: {differing}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pipeline", choices=["asr", "tts"])
    parser.add_argument("--points", type=int, default=100, help="go on until this many interruptions")
    parser.add_argument("--per-step", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--disk", type=Path, help="fill this file system, of at most 1 GiB, instead")
    options = parser.parse_args()
    if options.disk and (shutil.disk_usage(options.disk).total > LARGEST_DISK or os.listdir(options.disk)):
        parser.error(f"{options.disk} must be empty, and on a file system of at most 1 GiB")
    os.environ["OMP_NUM_THREADS"] = "1"  # equal bits need equal thread counts, and forking needs none
    for module in "speechkit.training.loop", "torch._dynamo", "numba":
        importlib.import_module(module)
    draw, struck = random.Random(options.seed), Counter()
    with contextlib.ExitStack() as stack:
        scratch, disk = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(dir=d))).absolute()
            for d in (None, options.disk)
        )
        arguments = {"asr": asr_arguments, "tts": tts_arguments}[options.pipeline](scratch)
        work, ballast = disk / "work", disk / "ballast"
        strike = functools.partial(fill, ballast) if options.disk else kill
        status, messages, journal = run(arguments, work, {}, None)
        if status:
            sys.exit(messages)
        whole, changes = contents(work), Counter(journal)
        while struck.total() < options.points:
            shutil.rmtree(work)
            points = {
                step: sorted(
                    (draw.randrange(n), draw.choice([0, draw.random()])) for _ in range(options.per_step)
                )
                for step, n in changes.items()
            }
            struck.update(one_round(arguments, work, points, strike, whole, ballast))
            print(f"{struck.total()} interruptions, {len(whole)} files equal:", dict(struck), flush=True)


if __name__ == "__main__":
    main()
