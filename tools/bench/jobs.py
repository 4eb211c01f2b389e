"""What is timed in a warm process. Each function sets a job up, and returns it.

A job takes the number of the run. Imports are inside, because the peers' jobs run in the peers' Python.
"""

import json
import runpy
import sys
import types
from pathlib import Path

RATE, ALPHA, FFT = 16000, 0.58, 1024


def command(*words):
    from speechkit.cli import app

    return lambda _: app(list(map(str, words)), standalone_mode=False)


def script(path, *words):
    def job(_):
        sys.argv = [path, *map(str, words)]
        runpy.run_path(path, run_name="__main__")

    return job


def transcribe(model, mode, precision, groups):
    """Each run has files of its own, so that no kernel compiled for an earlier run's shapes helps it."""
    from speechkit import Recognizer
    from speechkit.data.source import Audio

    recognizer = Recognizer.load(model, mode=mode, precision=precision)
    return lambda run: list(recognizer.run([(path, Audio(path)) for path in groups[run]], timed=False))


def wenet_transcribe(folder, mode, batch, groups):
    from wenet_decode import answer

    return lambda run: answer(folder, groups[run], mode, batch)


def stream(model, paths):
    import soundfile

    from speechkit import Recognizer

    recognizer = Recognizer.load(model, mode="attention_rescoring")

    def job(_):
        for path in paths:
            listening = recognizer.stream(RATE)
            for piece in soundfile.blocks(path, RATE // 10, dtype="int16"):
                listening.feed(piece)
            listening.finish()

    return job


def wenet_stream(folder, paths):
    from wenet_decode import answer

    return lambda _: answer(folder, paths, "attention_rescoring", 1, chunk=16)


def align(model, path, text):
    from speechkit import Recognizer

    recognizer = Recognizer.load(model)
    return lambda _: recognizer.align(path, text)


def kenlm_perplexity(model, text):
    import kenlm

    def job(_):
        loaded = kenlm.Model(model)
        with open(text, encoding="utf-8") as lines:
            return sum(map(loaded.score, lines))

    return job


def search(folder, posteriors, output):
    """The work that FasterDecoder does: one best path, no blank skipping and no strict repeats."""
    import numpy as np

    from speechkit.config.corpus import TextConfig
    from speechkit.config.lm import SearchConfig
    from speechkit.data.tokens import Tokenizer
    from speechkit.lm.graph import Graph
    from speechkit.lm.search import GraphSearch

    tokenizer = Tokenizer.read(Path(folder, "units.txt"), None, "char", TextConfig())
    decode, rows = GraphSearch(Graph.load(Path(folder), tokenizer)), list(np.load(posteriors).values())
    config = SearchConfig(acoustic_scale=1, word_penalty=0, nbest=1, blank_skip=1, strict_repeats=False)
    return lambda _: Path(output).write_text(
        json.dumps([decode(row, config)[0].words.tolist() for row in rows])
    )


def kaldi_search(folder, posteriors, output):
    import kaldi_decoder
    import kaldifst
    import numpy as np

    fst = kaldifst.StdConstFst(kaldifst.StdVectorFst.read(f"{folder}/TLG.fst"))
    limits = kaldi_decoder.FasterDecoderOptions(beam=16, min_active=200, max_active=7000)
    decoder, rows = kaldi_decoder.FasterDecoder(fst, limits), list(np.load(posteriors).values())

    def best(row, _outlives_the_decoder=fst):
        decoder.decode(kaldi_decoder.DecodableCtc(row))
        return kaldifst.get_linear_symbol_sequence(decoder.get_best_path()[1])[2]

    return lambda _: Path(output).write_text(json.dumps(list(map(best, rows))))


def _without_pkg_resources():
    """pyworld, pysptk and nnmnkwii import it for their version and examples. It is slow, or absent."""
    sys.modules["pkg_resources"] = stub = types.ModuleType("pkg_resources")
    stub.get_distribution = lambda _: types.SimpleNamespace(version="")


def labels(questions, paths):
    from speechkit.tts.labels import read_labels
    from speechkit.tts.linguistic import label_features
    from speechkit.tts.questions import Questions

    asked = Questions.read(Path(questions))
    return lambda _: [label_features(read_labels(Path(path)), asked, "coarse_coding").shape for path in paths]


def nnmnkwii_labels(questions, paths, output):
    _without_pkg_resources()
    import numpy as np
    from nnmnkwii.frontend.merlin import linguistic_features
    from nnmnkwii.io import hts

    asked = hts.load_question_set(questions)

    def job(_):
        for path in paths:
            rows = linguistic_features(
                hts.load(path), *asked, add_frame_features=True, subphone_features="coarse_coding"
            )
        np.save(output, rows)

    return job


def _analyse(path):
    _without_pkg_resources()
    import pysptk
    import pyworld
    import soundfile

    f0, power, aperiodicity = pyworld.wav2world(soundfile.read(path)[0], RATE)
    return f0, pysptk.sp2mc(power, 59, ALPHA), pyworld.code_aperiodicity(aperiodicity, RATE)


def pysptk_analysis(paths, processes):
    from concurrent.futures import ProcessPoolExecutor

    def job(_):
        with ProcessPoolExecutor(processes) as pool:
            list(pool.map(_analyse, paths) if processes > 1 else map(_analyse, paths))

    return job


def synthesis(paths):
    import soundfile

    from speechkit.tts.vocoder import Vocoder

    vocoder = Vocoder(RATE, alpha=ALPHA)
    sentences = [vocoder.analyse(soundfile.read(path)[0]) for path in paths]
    return lambda _: [vocoder.synthesise(p._replace(mgc=vocoder.postfilter(p.mgc))) for p in sentences]


def pysptk_synthesis(paths):
    sentences = list(map(_analyse, paths))
    import pysptk
    import pyworld
    from nnmnkwii.postfilters import merlin_post_filter

    def speak(f0, mgc, bap):
        power = pysptk.mc2sp(merlin_post_filter(mgc, ALPHA), ALPHA, FFT)
        return pyworld.synthesize(f0, power, pyworld.decode_aperiodicity(bap, RATE, FFT), RATE)

    return lambda _: [speak(*sentence) for sentence in sentences]


def say(voice, text):
    from speechkit import Voice

    speaker = Voice.load(voice)
    return lambda _: speaker.speak(text)
