"""Time label features, analysis and synthesis beside nnmnkwii, pyworld and pysptk.

Usage: OMP_NUM_THREADS=1 python tools/bench_tts.py CORPUS [--every N] [--peer SITE_PACKAGES]
CORPUS is ARCTIC slt as the slt_arctic recipe takes it. The two routes take turns
on one thread, and their results are compared. The peers install with: pip install nnmnkwii pysptk
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
import types
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile

from speechkit.tts.labels import read_labels
from speechkit.tts.linguistic import label_features
from speechkit.tts.parameters import Parameters
from speechkit.tts.questions import Questions
from speechkit.tts.vocoder import PCM_GAIN, WINDOW_F0, Vocoder, world

RATE, ALPHA, FFT = 16000, 0.58, 1024
# pysptk and nnmnkwii import pkg_resources, which newer setuptools lack, only to find their example files.
NO_PKG_RESOURCES = "import sys, types; sys.modules['pkg_resources'] = types.ModuleType('pkg_resources')"
PEER_SCRIPT = f"""{NO_PKG_RESOURCES}; sys.path += sys.argv[4:]
import numpy; from nnmnkwii.io import hts; from nnmnkwii.frontend import merlin
numpy.save(sys.argv[3], merlin.linguistic_features(hts.load(sys.argv[1]), *hts.load_question_set(sys.argv[2]),
    add_frame_features=True, subphone_features="full"))"""


def label_routes(hed):
    from nnmnkwii.frontend import merlin
    from nnmnkwii.io import hts

    ours, theirs = Questions.read(hed), hts.load_question_set(str(hed))
    return (
        lambda path: label_features(read_labels(path), ours, "full"),
        lambda path: merlin.linguistic_features(
            hts.load(str(path)), *theirs, add_frame_features=True, subphone_features="full"
        ),
    )


def peer_analysis(samples):
    import pysptk

    pw = world()
    f0, times = pw.dio(samples, RATE, 71.0, 500.0)
    f0 = pw.stonemask(samples, f0, times, RATE)
    mgc = pysptk.sp2mc(pw.cheaptrick(samples, np.where(f0 > 0, f0, WINDOW_F0), times, RATE), 59, ALPHA)
    mgc[:, 0] += PCM_GAIN
    return Parameters(mgc, f0, pw.code_aperiodicity(pw.d4c(samples, f0, times, RATE), RATE))


def peer_synthesis(parameters, postfilter=True):
    import pysptk
    from nnmnkwii.postfilters import merlin_post_filter

    mgc = parameters.mgc.astype(np.float64)
    mgc = merlin_post_filter(mgc, ALPHA) if postfilter else mgc
    aperiodicity = world().decode_aperiodicity(parameters.bap.astype(np.float64), RATE, FFT)
    return world().synthesize(parameters.f0, pysptk.mc2sp(mgc, ALPHA, FFT) / 32768**2, aperiodicity, RATE)


def race(name, routes, inputs, compared=lambda result: result, tolerance=1e-4, turn=1):
    """The routes take turns of `turn` inputs, and must agree on the last of each."""
    seconds, last = Counter(), {}
    for route in 2 * routes:  # imports and compiled code are timed in the last row
        route(inputs[0])
    for first in range(0, len(inputs), turn):
        for side, route in enumerate(routes):
            started = time.perf_counter()
            for item in inputs[first : first + turn]:
                last[side] = route(item)
            seconds[side] += time.perf_counter() - started
        np.testing.assert_allclose(compared(last[0]), compared(last[1]), atol=tolerance)
    ours, theirs = (1000 * seconds[side] / len(inputs) for side in (0, 1))
    print(f"| {name} | {len(inputs)} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=1, help="time the vocoder on every Nth utterance")
    parser.add_argument("--peer", action="append", default=[], help="where the peers are installed")
    arguments = parser.parse_args()
    sys.path += arguments.peer
    if not importlib.util.find_spec("pkg_resources"):
        sys.modules["pkg_resources"] = types.ModuleType("pkg_resources")
    labels = sorted((arguments.corpus / "label_state_align").glob("*.lab"))
    (hed,) = arguments.corpus.glob("*.hed")
    audio = [
        soundfile.read(path)[0]
        for path in sorted((arguments.corpus / "wav").glob("*.wav"))[:: arguments.every]
    ]
    vocoder = Vocoder(RATE, alpha=ALPHA)

    print("| Job | Runs | speechkit, ms | Peers, ms | Ratio |\n|---|---|---|---|---|")
    # nnmnkwii differs from Merlin, and so from us, in column 415.
    race("Label file to 425 columns", label_routes(hed), labels, lambda x: np.delete(x, 415, 1), turn=100)
    race("Analysis", (vocoder.analyse, peer_analysis), audio, lambda result: result.mgc)
    parameters = list(map(vocoder.analyse, audio))
    routes = lambda p: vocoder.synthesise(p._replace(mgc=vocoder.postfilter(p.mgc))), peer_synthesis
    race("Parameters to waveform", routes, parameters, tolerance=1e-3)
    routes = vocoder.synthesise, lambda p: peer_synthesis(p, postfilter=False)
    race("The same with no postfilter", routes, parameters[::4], tolerance=1e-3)

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "features.npy")

        def command(*words):
            subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
            return np.load(output)[:, :415]

        routes = (
            lambda path: command("-m", "speechkit", "tts", "labels", path, "--questions", hed, "-o", output),
            lambda path: command("-c", PEER_SCRIPT, path, hed, output, *arguments.peer),
        )
        race("One label file, from process start", routes, labels[:5])


if __name__ == "__main__":
    main()
