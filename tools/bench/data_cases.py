"""Start-up, stages 0 to 3, and scoring."""

import random
import sys

import numpy as np
from inputs import sentences, write_lines
from measure import SPEECHKIT, Case, Side, step, timed

from speechkit.data.cmvn import read_cmvn
from speechkit.data.tables import SETS


def startup(inputs):
    tiny = "-c", "tiny", "--work-dir", inputs.work("tiny")
    yield Case("`--help`", "", Side([SPEECHKIT, "--help"]))
    yield Case("`status`", "`tiny`", step("status", *tiny))
    yield Case("`run` with nothing to do", "`tiny`", step("run", *tiny))
    yield Case("For scale: `import torch`", "", Side([sys.executable, "-c", "import torch"]))


def data(inputs):
    for files in 200, 8000:
        yield from _stages(inputs, files)


def _stages(inputs, files):
    corpus, work, size = inputs.corpus(files), inputs.scratch / f"data{files}", f"{files:,} files"
    options = "-c", "aishell", "--set", f"corpus.dir={corpus}", "--work-dir", work
    theirs = inputs.options.wenet and inputs.wenet_recipe(f"wenet{files}")

    def run_sh(first, last, *more, remove=()):
        command = ["bash", "run.sh", "--stage", first, "--stop_stage", last, "--data", corpus, *more]
        environment = theirs and inputs.wenet_environment
        return [Side(command, None, theirs, environment=environment, remove=remove)] if theirs else []

    def same_statistics():
        np.testing.assert_allclose(
            *(read_cmvn(w / "data/train/global_cmvn") for w in (work, theirs)), rtol=1e-3
        )

    def same_units():
        ours, peer = (set((w / "data/dict/lang_char.txt").read_text().split()[::2]) for w in (work, theirs))
        assert ours == peer

    yield Case("`validate`", size, step("validate", corpus))
    whole = step("run", "--stop-stage", 3, *options, remove=[work])
    yield Case("Stages 0 to 3", size, whole, "WeNet", run_sh(0, 3), same_statistics)
    for stage, name in enumerate(["prepare", "cmvn", "dict", "list"]):
        ours, check = step(name, *options, "--force"), {1: same_statistics, 2: same_units}.get(stage)
        yield Case(f"`{name}`", size, ours, "WeNet", run_sh(stage, stage), check)
    shards = [[folder / "data" / name / "shards" for name in SETS] for folder in (work, theirs or work)]
    ours = step("list", *options, "--force", "--set", "data.type=shard", remove=shards[0])
    yield Case(
        "`list`, with shards", size, ours, "WeNet", run_sh(3, 3, "--data_type", "shard", remove=shards[1])
    )


def wer(inputs):
    """Every tenth word is wrong, missing or doubled."""
    for count in 200, 30_000:
        draw, references = random.Random(count), sentences(count)
        hypotheses = (
            " ".join(
                draw.choices([word, "", f"{word} {word}", word[::-1]], [27, 1, 1, 1])[0]
                for word in line.split()
            )
            for line in references
        )
        files = [
            write_lines(inputs.scratch / name, (f"U{n} {line}" for n, line in enumerate(lines)))
            for name, lines in (("ref", references), ("hyp", hypotheses))
        ]
        ours, peers = step("wer", "--char=1", "--v=1", *files), []
        if wenet := inputs.options.wenet:
            words = wenet / "tools/compute-wer.py", "--char=1", "--v=1", *files
            peers = [Side([sys.executable, *words], ["script", *words])]

        def same_report(sides=(ours, *peers)):
            assert len({timed(*side.command)[2] for side in sides}) == 1

        yield Case("`wer --char`", f"{count:,} lines", ours, "WeNet", peers, same_report)
