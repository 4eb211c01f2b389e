import numpy as np
import pytest
from numpy.testing import assert_allclose

from speechkit.tts.metrics import acoustic_scores, duration_scores
from speechkit.tts.normalise import Columns
from speechkit.tts.parameters import UNVOICED, Parameters, compose, mlpg


def streams(f0, mgc=None, bap=0.0):
    lf0 = np.array([[np.log(hz) if hz else UNVOICED] for hz in f0])
    return Parameters(np.zeros((len(f0), 3)) if mgc is None else mgc, lf0, np.full((len(f0), 1), bap))


@pytest.mark.parametrize("frames", [1, 2, 3, 17])
def test_mlpg_solves_the_dense_system(frames):
    rng = np.random.default_rng(frames)
    means, variances = rng.normal(size=(frames, 3)), rng.uniform(0.1, 2, 3)
    ahead, behind, same = (np.eye(frames, k=k) for k in (1, -1, 0))
    windows = np.vstack([same, ((ahead - behind) / 2)[1:-1], (ahead - 2 * same + behind)[1:-1]])
    targets = np.r_[means[:, 0], means[1:-1, 1], means[1:-1, 2]]
    weights = np.repeat(variances**-0.5, [frames, *[max(frames - 2, 0)] * 2])
    expected = np.linalg.lstsq(windows * weights[:, None], targets * weights)[0]
    assert_allclose(mlpg(means, variances)[:, 0], expected, atol=1e-6)


def test_a_voiced_last_frame_is_kept():
    composed = compose(streams([0, 100, 0, 400]))
    assert_allclose(np.exp(composed[:, 9]), [100, 100, 200, 400], rtol=1e-5)
    assert composed[:, 12].tolist() == [0, 1, 0, 1]


def test_constant_columns_give_no_nan():
    rows = np.array([[0.1, 1], [0.1, 3]], np.float32)
    columns = Columns.of([rows])
    assert columns.standardise(rows).tolist() == [[0, -1], [0, 1]]
    assert_allclose(columns.min_max(rows), [[0.01, 0.01], [0.01, 0.99]], atol=1e-6)
    assert_allclose(columns.restore(np.array([[5.0, 1.0]])), [[0.1, 3]])


def test_measures_against_hand_arithmetic():
    recorded = streams([100, 200, 300, 0])
    generated = streams([103, 196, 0, 0], np.array([[9.0, 0.3, 0.4]] * 2 + [[9.0, 0, 0]] * 2), bap=-2)
    expected = {"mcd": 6.141851 * 0.25, "bap": 0.2, "f0_rmse": 12.5**0.5, "f0_corr": 1, "vuv": 25}
    assert acoustic_scores(recorded, generated) == pytest.approx(expected)
    scores = duration_scores(np.array([[1, 1], [2, 2], [3, 3]]), np.array([[2, 4], [3, 1], [1, 1]]))
    assert scores == pytest.approx({"dur_rmse": (32 / 3) ** 0.5, "dur_corr": -1})


def test_undefined_measures_are_none():
    scores = acoustic_scores(streams([100, 0]), streams([0, 100]))
    assert (scores["f0_rmse"], scores["f0_corr"], scores["vuv"]) == (None, None, 100)
