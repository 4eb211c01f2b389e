import itertools
import json
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
import torch
import torch.nn.functional as F

from speechkit.asr.model.file import Model
from speechkit.asr.train import augment, start
from speechkit.asr.train.batches import padded, plan_batches
from speechkit.asr.train.index import open_index
from speechkit.asr.train.loss import IGNORED, smoothed_divergence, targets
from speechkit.asr.train.task import RecognitionTask
from speechkit.config.load import load_config
from speechkit.data.tokens import Tokenizer
from speechkit.errors import ConfigError, SpeechkitError

SPECIAL = ["<blank>", "<unk>", "<sos/eos>"]


def setup(*options, units="ABC"):
    config = load_config("tiny", options)
    return config, Model.new(config.model, config.features, Tokenizer([*SPECIAL, *units]), config.loss)


def index_of(folder, rows, config, model):
    """rows: (seconds, text) of files named by their number."""
    path = folder / "data/train/data.list"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        {"key": str(n), "wav": f"{n}.wav", "txt": text, "duration": s} for n, (s, text) in enumerate(rows)
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return open_index(path, folder, model, config, folder)


@pytest.mark.parametrize("speed", [0.9, 1.1])
def test_speed_change_matches_soxr(speed):
    rng = np.random.default_rng(0)
    wave = sum(np.sin(np.arange(8000) * 2 * np.pi * hertz / 16000) for hertz in rng.uniform(50, 6000, 20))
    expected = soxr.resample(wave, 16000 * speed, 16000)
    ours = augment.change_speed(torch.tensor(wave).float()[None], speed, len(expected))[0].numpy()
    assert np.abs(ours - expected)[200:-200].max() < 0.01 * wave.std()


def test_masks_and_substitutions_keep_to_their_limits():
    config = setup("augment.substitutions=2", "augment.time_masks=1", "augment.time_mask_frames=9")[0].augment
    lengths, rng = np.full(300, 200), np.random.default_rng(0)
    drawn = augment.draw(config, lengths, np.ones(300), 208, 80, rng)
    assert ((drawn["source"] >= 0) & (drawn["source"] <= torch.arange(208))).all()
    assert 0 < (drawn["source"] != torch.arange(208)).sum(1).max() <= 2 * config.substitution_frames
    plain = augment.draw(config.model_copy(update={"substitutions": 0}), lengths, np.ones(300), 208, 80, rng)
    assert set(plain["time_mask"].sum(1).tolist()) == set(range(1, 10))
    assert plain["bin_mask"].sum(1).max() <= config.frequency_masks * config.frequency_mask_bins


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_smoothed_loss_is_the_kl_divergence(smoothing):
    batch = targets([[3, 4, 5], [6]], 2, 2)
    assert batch["inputs"][1, 0].tolist() == [2, 5, 4, 3]
    wanted, logits = batch["outputs"][0], torch.randn(2, 4, 7)
    assert wanted.tolist() == [[3, 4, 5, 2], [6, 2, IGNORED, IGNORED]]
    true = torch.full((2, 4, 7), smoothing / 6).scatter(2, wanted.clamp(min=0).unsqueeze(2), 1 - smoothing)
    expected = F.kl_div(logits.log_softmax(2), true, reduction="none").sum(2) * (wanted != IGNORED)
    torch.testing.assert_close(smoothed_divergence(logits, wanted, smoothing), expected)


def test_every_utterance_once_within_the_padded_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("speechkit.asr.train.batches.WINDOW_RUNS", 3)
    config, model = setup("train.batch_frames=3000", "augment.tempo=0.1")
    index = index_of(tmp_path, [(0.4, "A")] * 700 + [(20, "A"), (9, "B")], config, model)
    epochs = [
        list(plan_batches(index, config.train, config.augment, np.random.default_rng(n))) for n in (0, 0, 1)
    ]
    assert epochs[0] == epochs[1] != epochs[2]
    assert sorted(int(take.utterance.key) for batch in epochs[0] for take in batch) == list(range(702))
    assert all(len(batch) * padded(max(take.frames for take in batch)) <= 3000 for batch in epochs[0])


def test_planning_memory_does_not_grow_with_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr("speechkit.asr.train.batches.WINDOW_RUNS", 5)
    config, model = setup()
    peaks = []
    for count in (960, 9600):
        index = index_of(tmp_path, [(3, "ABC")] * count, config, model)
        tracemalloc.start()
        assert (
            sum(map(len, plan_batches(index, config.train, config.augment, np.random.default_rng(0))))
            == count
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_too_short_utterances_are_listed_and_the_rest_fit_at_any_speed(tmp_path, caplog):
    config, model = setup("augment.tempo=0.2")
    rows = [(0.3, "AB" * 20), (0.3, "AAAA"), (0.3, "ABABAB"), (0.3, "AAB"), (0.01, "A")]
    index = index_of(tmp_path, rows, config, model)
    assert "left out 3 of 5" in caplog.text
    listed = (tmp_path / "dropped_train.txt").read_text().splitlines()
    assert listed == [f"{key} too short for the transcript" for key in (0, 1, 4)]
    for key in (2, 3):
        soundfile.write(tmp_path / f"{key}.wav", np.random.default_rng(0).normal(0, 0.1, 4800), 16000)
    task = RecognitionTask(model, index, index, config, torch.device("cpu"))
    for planned in itertools.chain.from_iterable(map(task.plan, range(20))):
        batch = task.load(planned.items)
        frames, units = batch["ctc_lengths"]
        assert frames[units.index(6)] >= 6
    assert all(value.isfinite() for value in task.losses(batch).values())


def test_filters_that_leave_nothing_are_named(tmp_path):
    with pytest.raises(SpeechkitError, match=r"no usable utterance: 2 over train.max_seconds"):
        index_of(tmp_path, [(3, "A"), (4, "B")], *setup("train.max_seconds=2"))


def test_a_file_gone_bad_is_skipped_and_many_stop_the_training(tmp_path, caplog):
    config, model = setup()
    index = index_of(tmp_path, [(1, "A")] * 3, config, model)
    for key in (0, 1):
        soundfile.write(tmp_path / f"{key}.wav", np.random.default_rng(0).normal(0, 0.1, 16000), 16000)
    task = RecognitionTask(model, index, index, config, torch.device("cpu"))
    (planned,) = task.plan_dev()
    batch = task.load(planned.items)
    assert batch["heard"].sum() == 2 and task.losses(batch)["loss"].isfinite()
    assert "2.wav" in caplog.text
    (tmp_path / "1.wav").write_text("no longer audio")
    with pytest.raises(SpeechkitError, match="max_unreadable"):
        task.load(planned.items)


def test_a_new_vocabulary_keeps_the_rows_of_shared_units():
    config, source = setup()
    model = start.fine_tuned(source, Tokenizer(["<blank>", "<unk>", "Z", "C", "A", "<sos/eos>"]), config.loss)
    for old, new in zip(source.network.unit_layers(), model.network.unit_layers(), strict=True):
        assert torch.equal(new.weight[[0, 3, 4, 5]], old.weight[[0, 5, 3, 2]])
        assert not (new.weight[2] == old.weight).all(1).any()
    torch.testing.assert_close(model.network.encoder.state_dict(), source.network.encoder.state_dict())
    assert start.extended(source.tokenizer, [*SPECIAL, "A", "你", "BZ"]).units == [*SPECIAL, *"ABCZ你"]
    with pytest.raises(ConfigError, match=r"no module encoders.*encoder.blocks"):
        start.freeze(model, ["encoders"])


def test_fine_tuning_on_text_in_the_other_case_keeps_the_models_letters():
    source = Tokenizer([*SPECIAL, *"ABC"])
    tokenizer = start.extended(source, [*SPECIAL, *"abz"])
    assert (tokenizer.units[3:], tokenizer.encode("cab")) == ([*"ABCZ"], source.encode("CAB"))
    assert start.extended(source, [*SPECIAL, *"Ab"]).units[3:] == [*"ABCb"]
