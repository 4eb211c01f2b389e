"""Input past a stated limit is refused in far less memory than it would take to read."""

import gzip
import json
import os
import resource
import struct

import numpy as np
import pytest
from corpora import write_lines

from speechkit.config.layers import bundled_recipes
from speechkit.data.audio import wav_bytes
from speechkit.data.tokens import SPECIAL, Tokenizer

CAP = 1500 << 20
"""Importing a CUDA build of torch takes about half of this."""


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


def sparse(path, head, size=4_000_000_000):
    """Takes no room on the disk."""
    path.write_bytes(head)
    os.truncate(path, size)


@pytest.fixture
def inputs(tmp_path):
    sparse(tmp_path / "line", b"key one two ")
    (tmp_path / "line.gz").write_bytes(gzip.compress(b"a" * (8 << 20)) * 500)
    write_lines(tmp_path / "many", ["key " + "a b " * 30_000])
    write_lines(tmp_path / "many.lab", ["a-b+c"] * 200_000)
    write_lines(tmp_path / "nested.yaml", ["name: " + "[" * 100_000 + "]" * 100_000])
    write_lines(
        tmp_path / "aliases.yaml",
        ["a0: &a0 {x: 1, y: 2}"]
        + [f"a{n}: &a{n} {{{', '.join(f'k{k}: *a{n - 1}' for k in range(30))}}}" for n in range(1, 9)],
    )
    write_lines(tmp_path / "exp/tiny/tokenizer.json", [json.dumps(Tokenizer([*SPECIAL, "a"]).state())])
    unigrams = "\\1-grams:", "-1 <s>", "-1 </s>", "-1 a", "\\2-grams:"
    write_lines(tmp_path / "large.arpa", ["\\data\\", "ngram 1=3", "ngram 2=10000000", *unigrams])
    write_lines(tmp_path / "corpus/a.txt", ["one"])
    header = wav_bytes(np.zeros(0), 16000)[:-4]
    sparse(tmp_path / "corpus/a.wav", header + struct.pack("<I", 2_000_000_000), 2_000_000_044)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("wer line line", 1, "over 1,000,000 characters"),
        ("run -c line", 2, "over 1,000,000 characters"),
        ("run -c nested.yaml", 2, ": not valid YAML"),
        ("run -c aliases.yaml", 2, "aliases.yaml"),
        ("ngram train line -o lm.arpa", 1, "over 4 MB"),
        ("ngram train line.gz -o lm.arpa", 1, "over 4 MB"),
        ("tts labels many.lab --questions QUESTIONS -o a.npy", 1, "20,000 phones"),
        ("graph --set lm.arpa=large.arpa", 1, "needs about 4.7 GB to build, over the limit of 1.57 GB"),
        ("wer many many", 1, "400,000,000 pairs"),
        ("prepare -c custom --set corpus.dir=corpus", 1, "over 4 hours"),
        ("align MODEL corpus/a.wav many", 1, "align it in parts"),
    ],
)
def test_refused_under_a_memory_cap(speechkit, request, inputs, line, status, message):
    given = {"QUESTIONS": bundled_recipes()["tiny_tts"].parent / "corpus/questions.hed"}
    if "MODEL" in line:
        given["MODEL"] = request.getfixturevalue("tiny_run") / "exp/tiny/final.pt"
    words = (given.get(word, word) for word in line.split())
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread's buffers count towards the cap
    process = speechkit(*words, cwd=inputs, status=status, preexec_fn=capped, env=environment)
    assert message in process.stderr
