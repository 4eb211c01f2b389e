"""N-gram models, the graph and its search."""

import json
from importlib.util import find_spec

import numpy as np
from inputs import UNITS, sentences, write_lines
from measure import SPEECHKIT, Case, Side, once, step, timed

from speechkit.data.tokens import Tokenizer
from speechkit.lm import arpa
from speechkit.lm.text import Text


def ngram(inputs):
    scratch, held_out = (
        inputs.scratch,
        write_lines(inputs.scratch / "held_out.txt", sentences(10_000, seed=1)),
    )
    for count in 5_000, 500_000:
        text = write_lines(scratch / "text.txt", sentences(count))
        ours, theirs, size = scratch / "ours.arpa", scratch / "lmplz.arpa", f"{9 * count:,} words"
        words = "-o", 3, "-T", scratch, "--discount_fallback", "--text", text, "--arpa", theirs
        peers = [
            Side([inputs.options.lmplz, *words, "-S", s]) for s in ("100M", "1G") if inputs.options.lmplz
        ]

        def same_perplexity(models=(ours, theirs)):
            found = [arpa.read(path).perplexity(Text.read(held_out)).perplexity for path in models]
            np.testing.assert_allclose(*found, rtol=1e-3)

        yield Case(
            "`ngram train`", size, step("ngram", "train", text, "-o", ours), "lmplz", peers, same_perplexity
        )
        peers = [once("kenlm_perplexity", ours, held_out)] if find_spec("kenlm") else []
        yield Case(
            "`ngram ppl`",
            f"that model, {ours.stat().st_size / 1e6:.0f} MB",
            step("ngram", "ppl", ours, held_out),
            "KenLM",
            peers,
        )


def _posteriors(count, path):
    """Synthetic CTC output: each unit peaks in one frame of four, with rivals that sometimes win."""
    random, ids, rows = np.random.default_rng(0), {unit: n for n, unit in enumerate(UNITS)}, []
    for sentence in sentences(count, seed=2):
        units = [ids[character] for character in sentence.replace(" ", "")]
        logits = random.normal(0, 2, (4 * len(units), len(UNITS))).astype(np.float32)
        logits[:, 0] = 18
        logits[1::4, 0] = 8
        logits[np.arange(1, len(logits), 4), units] = random.normal(13, 3, len(units))
        rows.append(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    np.savez(path, *rows)
    return sum(map(len, rows))


def _kaldi_graph(inputs, model, words, name):
    """WeNet's two scripts over Kaldi's programs, from the same ARPA file and spellings."""
    folder = inputs.wenet_recipe(name)
    write_lines(folder / "dict/units.txt", (f"{unit} {n}" for n, unit in enumerate(UNITS)))
    write_lines(folder / "dict/lexicon.txt", (f"{word} {' '.join(word)}" for word in words))
    (folder / "lm.arpa").symlink_to(model)
    scripts = "tools/fst/compile_lexicon_token_fst.sh dict tmp lang && tools/fst/make_tlg.sh . lang lang_test"
    return Side(["bash", "-c", scripts], None, folder, environment=inputs.wenet_environment)


def graph(inputs):
    for count in 1_000, 20_000:
        work, lines = inputs.scratch / f"graph{count}", sentences(count)
        model, found = work / "lm.arpa", [work / "ours.json", work / "kaldi.json"]
        timed(SPEECHKIT, "ngram", "train", write_lines(work / "text", lines), "-o", model)
        write_lines(work / "exp/tiny/tokenizer.json", [json.dumps(Tokenizer(UNITS).state())])
        size, peers = f"{sum(arpa.read_counts(model)):,} n-grams", []
        if inputs.options.wenet and inputs.options.kaldi:
            peers = [_kaldi_graph(inputs, model, sorted(set(" ".join(lines).split())), f"kaldi{count}")]
        ours = step("graph", "-c", "tiny", "--work-dir", work, f"--set=lm.arpa={model}", "--force")
        yield Case("`graph`", size, ours, "Kaldi", peers)

        frames, given = (
            _posteriors(count // 200, work / "ctc.npz"),
            (work / "data/lang_test", work / "ctc.npz"),
        )
        peers = [Side(call=["kaldi_search", *given, found[1]])] if find_spec("kaldi_decoder") else []

        def same_words(found=found):
            ours, theirs = (json.loads(path.read_text()) for path in found)
            assert np.mean([a == b for a, b in zip(ours, theirs, strict=True)]) >= 0.8

        ours = Side(call=["search", *given, found[0]])
        yield Case("Graph search", f"that graph, {frames:,} frames", ours, "Kaldi", peers, same_words)
