"""Time every feature through the command and through Python, beside the peers whose locations are given.

    python tools/bench --wenet WENET --wenet-model MODEL --speech DIR --kaldi BIN --lmplz PATH --questions HED

It rewrites the tables that it measures in docs/performance.md, which gives the method. It needs GNU time.
The peers kenlm, kaldi-decoder, nnmnkwii and pysptk are used if this Python has them.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import data_cases
import decoding_cases
import language_cases
import training_cases
import voice_cases
from inputs import Inputs
from measure import measure

from speechkit.data.workers import cores

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
GROUPS = [
    *(data_cases.startup, data_cases.data, data_cases.wer, training_cases.training),
    *(decoding_cases.decoding, decoding_cases.export, decoding_cases.results),
    *(language_cases.ngram, language_cases.graph, voice_cases.voice),
]
HEAD = "Feature", "Input", "Peer", "Command, s", "Ratio", "Python, s", "Ratio", "Peak, MB", "First run, s"


def row(*cells):
    return f"| {' | '.join(cells)} |"


def cells(case, ours, theirs):
    def pair(key, form="#.3g"):
        return " / ".join(format(side[key], form).rstrip(".") for side in (ours, theirs) if key in side)

    def ratio(key):
        return f"**{theirs[key] / ours[key]:.1f}**" if key in theirs else ""

    times = pair("cli"), ratio("cli"), pair("python"), ratio("python")
    return case.feature, case.input, case.peer * bool(theirs), *times, pair("peak", ",.0f"), pair("first")


def conditions(options):
    about = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)|$", about)[1] or platform.machine()
    hardware = f"{cores()} cores of {name}" + " with AVX-512 BF16" * ("avx512_bf16" in about)
    if options.device == "cuda":
        hardware += f", {importlib.import_module('torch').cuda.get_device_name()}"
    versions = f"Python {platform.python_version()}, torch {importlib.metadata.version('torch')}"
    return f"{hardware}; {versions}; medians of {options.runs}."


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names, path = [group.__name__ for group in GROUPS], lambda text: Path(text).absolute()
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--page", type=path, default=PAGE, help="the page to update; a new one starts as a copy"
    )
    parser.add_argument(
        "--speech", type=path, help="audio to cut utterances from; default: the bundled speech"
    )
    parser.add_argument("--wenet", type=path, help="WeNet's checkout")
    parser.add_argument("--wenet-python", default=sys.executable, help="a Python that can run WeNet")
    parser.add_argument(
        "--wenet-model", type=path, help="a 3.3M model: train.yaml, final.pt, units.txt, global_cmvn"
    )
    parser.add_argument("--kaldi", type=path, help="a folder with Kaldi's and OpenFst's programs")
    parser.add_argument("--lmplz", type=path, help="KenLM's estimator")
    parser.add_argument("--questions", type=path, help="a question file for Festival's English labels")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda times only training")
    parser.add_argument("--precisions", nargs="+", default=["auto", "fp32"], help="of our training")
    options = parser.parse_args()
    if options.device == "cuda":
        if not importlib.import_module("torch").cuda.is_available():
            return print("skipped: no GPU")
        options.only = ["training"]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
    if not options.page.exists():
        shutil.copy(PAGE, options.page)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(options, Path(scratch))
        for group in (group for group in GROUPS if group.__name__ in options.only):
            rows = []
            for case in group(inputs):
                rows.append(row(*cells(case, *measure(case, options.runs))))
                print(rows[-1], flush=True)
            mark = group.__name__ + "-cuda" * (options.device == "cuda")
            table = "\n".join([row(*HEAD), "|---" * len(HEAD) + "|", *rows, "", conditions(options)])
            before, _, after = re.split(
                f"(?s)(?<=<!-- {mark} -->\n)(.*?)(?=<!-- end -->)", options.page.read_text(), maxsplit=1
            )
            if rows:
                options.page.write_text(f"{before}\n{table}\n\n{after}")


if __name__ == "__main__":
    main()
