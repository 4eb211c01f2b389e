"""Time n-gram training, graph building and graph search, beside lmplz and Kaldi's decoder.

python tools/bench_lm.py ngram TEXT --lmplz PATH
python tools/bench_lm.py graph
python tools/bench_lm.py search GRAPH POSTERIORS.npz REFERENCE    (needs kaldi-decoder)

POSTERIORS.npz maps each key of the Kaldi table REFERENCE to its (frames, units) CTC log-probabilities.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from speechkit.config.corpus import TextConfig
from speechkit.config.lm import GraphConfig, SearchConfig
from speechkit.data.tokens import SPECIAL, Tokenizer
from speechkit.lm import arpa, kneser_ney, tlg
from speechkit.lm.fst import Fst
from speechkit.lm.graph import Graph
from speechkit.lm.search import GraphSearch
from speechkit.lm.text import Text


def interleaved(jobs, runs):
    """The median seconds and the last result of each job, after one round to warm up."""
    seconds, results = {name: [] for name in jobs}, {}
    for _ in range(runs + 1):
        for name, job in jobs.items():
            started = time.perf_counter()
            results[name] = job()
            seconds[name].append(time.perf_counter() - started)
    return {name: (median(seconds[name][1:]), results[name]) for name in jobs}


def peak_gb(*command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return f"{usage.ru_maxrss / 1e6:.2f} GB"


def ngram(options, scratch):
    ours, theirs = scratch / "ours.arpa", scratch / "lmplz.arpa"
    command = Path(sys.executable).with_name("speechkit"), "ngram", "train", options.text, "-o", ours
    jobs = {"speechkit ngram train": lambda: peak_gb(*command)}
    for memory in options.memory if options.lmplz else ():
        peer = options.lmplz, "-o", "3", "-S", memory, "-T", scratch, "--text", options.text, "--arpa", theirs
        jobs[f"lmplz -S {memory}"] = lambda peer=peer: peak_gb(*peer)
    results = interleaved(jobs, options.runs)
    # Last, because a child's peak memory starts from its parent's.
    python = {"Python": lambda: arpa.write(kneser_ney.estimate(Text.read(options.text)), ours) or ""}
    for name, (seconds, peak) in (results | interleaved(python, options.runs)).items():
        print(f"{name:24}{seconds:7.2f} s  {peak}")
    for path in [ours, theirs][: 1 + bool(options.lmplz)] if options.held_out else ():
        print(path.name, arpa.read(path).perplexity(Text.read(options.held_out)))


def graph(options, scratch):
    """A synthetic language of AISHELL's proportions: Zipf-distributed words of one to four characters."""
    random = np.random.default_rng(0)

    def zipf(values, count):
        weights = 1 / (np.arange(len(values)) + 3)
        return random.choice(values, count, p=weights / weights.sum())

    characters = [chr(0x4E00 + index) for index in range(4230)]
    drawn = zipf(characters, (3 * options.words, 4))
    lengths = random.choice([1, 2, 3, 4], len(drawn), p=[0.15, 0.5, 0.2, 0.15])
    words = list(dict.fromkeys("".join(row[:n]) for row, n in zip(drawn, lengths, strict=True)))[
        : options.words
    ]
    sentences = map(" ".join, zipf(words, (options.sentences, 9)))
    model = kneser_ney.estimate(Text.of(sentences).with_vocabulary(words))
    arpa.write(model, scratch / "lm.arpa")
    started = time.perf_counter()
    tokenizer = Tokenizer([*SPECIAL, *characters])
    tlg.build(scratch / "lm.arpa", tokenizer, GraphConfig(), scratch)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    arcs, size = len(Fst.read(scratch / "TLG.fst").arcs), (scratch / "TLG.fst").stat().st_size
    print(f"{model}: {arcs:,} arcs, {size / 1e6:.0f} MB, built in {seconds:.1f} s and {peak:.2f} GB")


def search(options, scratch):
    import jiwer
    import kaldi_decoder
    import kaldifst

    tokenizer = Tokenizer.read(options.graph / "units.txt", None, "char", TextConfig())
    ours = GraphSearch(Graph.load(options.graph, tokenizer))
    fst = kaldifst.StdConstFst(kaldifst.StdVectorFst.read(str(options.graph / "TLG.fst")))
    references = dict(line.split(maxsplit=1) for line in options.reference.read_text().splitlines())
    posteriors = [*map(np.load(options.posteriors).get, references)]
    print(f"{len(Fst.read(options.graph / 'TLG.fst').arcs):,} arcs, {sum(map(len, posteriors)):,} frames")

    def speechkit(**settings):
        config = SearchConfig(acoustic_scale=1, word_penalty=0, **limits, **settings)
        return lambda: [ours(log_probs, config)[0].words for log_probs in posteriors]

    def kaldi():
        for log_probs in posteriors:
            decoder.decode(kaldi_decoder.DecodableCtc(log_probs))
            yield kaldifst.get_linear_symbol_sequence(decoder.get_best_path()[1])[2]

    for beam, min_active in (16, 200), (16, 20), (24, 200):
        limits = {"beam": beam, "min_active": min_active, "max_active": 7000}
        decoder = kaldi_decoder.FasterDecoder(fst, kaldi_decoder.FasterDecoderOptions(**limits))
        jobs = {
            "Kaldi FasterDecoder": lambda: list(kaldi()),
            "speechkit, same work": speechkit(nbest=1, blank_skip=1, strict_repeats=False),
            "speechkit, defaults": speechkit(),
        }
        print(limits)
        for name, (seconds, found) in interleaved(jobs, options.runs).items():
            texts = [" ".join(ours.graph.words[word] for word in words) for words in found]
            print(
                f"  {name:24}{1000 * seconds:9.1f} ms  WER {jiwer.wer(list(references.values()), texts):.2%}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    commands = parser.add_subparsers(dest="job", required=True)
    command = commands.add_parser("ngram")
    command.add_argument("text", type=Path)
    command.add_argument("--lmplz", type=Path)
    command.add_argument("--memory", nargs="+", default=["1G"], help="the values of lmplz -S to try")
    command.add_argument("--held-out", type=Path, help="also print each model's perplexity on this text")
    command = commands.add_parser("graph")
    command.add_argument("--words", type=int, default=140_000)
    command.add_argument("--sentences", type=int, default=120_000)
    command = commands.add_parser("search")
    for name in "graph", "posteriors", "reference":
        command.add_argument(name, type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"ngram": ngram, "graph": graph, "search": search}[options.job](options, Path(scratch))


if __name__ == "__main__":
    main()
