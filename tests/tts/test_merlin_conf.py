import pytest

from speechkit.config.load import load_config
from speechkit.errors import ConfigError
from speechkit.tts.merlin_conf import import_conf

ACOUSTIC = """\ufeff[DEFAULT]
top: /data/my voice
[Paths]
file_id_list: %(top)s/ids.scp
[Labels]
silence_pattern: ['*-pau+*']
[Waveform]
vocoder_type = WORLD
samplerate: 22050
[Architecture]
hidden_layer_size: [64,
    32]
hidden_layer_type: ['TANH', 'BLSTM']
training_epochs: 3
my_own_key: 1
"""
DURATION = "[Architecture]\nhidden_layer_size: [16]\nhidden_layer_type: ['GRU']\ntraining_epochs: 9\n"


def convert(tmp_path, acoustic=ACOUSTIC, duration=DURATION):
    (tmp_path / "a.conf").write_text(acoustic, encoding="utf-8", newline="\r\n")
    (tmp_path / "d.conf").write_text(duration)
    return import_conf(tmp_path / "a.conf", tmp_path / "d.conf")


def test_values_are_carried_and_the_rest_is_named(tmp_path):
    text, notes = convert(tmp_path)
    (tmp_path / "new.yaml").write_text(text)
    config = load_config(str(tmp_path / "new.yaml"))
    assert (config.acoustic.layers, config.acoustic.sizes) == (("TANH", "BLSTM"), (64, 32))
    assert (config.duration.layers, config.train.max_epoch, config.vocoder.sample_rate) == (
        ("GRU",),
        3,
        22050,
    )
    assert (str(config.corpus.ids), config.labels.silence) == ("/data/my voice/ids.scp", ("*-pau+*",))
    assert notes == [
        "a.conf [DEFAULT]: top",
        "a.conf [Architecture]: my_own_key",
        "d.conf [Architecture]: training_epochs",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BLSTM", "SGRU", r"acoustic\.layers.*SGRU"),
        ("WORLD", "STRAIGHT", "vocoder_type is STRAIGHT"),
        ("%(top)s", "%(nothing)s", "cannot read file_id_list"),
        ("['*-pau+*']", "list(range(3))", "cannot read silence_pattern"),
        ("my_own_key: 1", "stray words", "line 15"),
    ],
)
def test_what_cannot_be_carried_is_refused(tmp_path, old, new, message):
    with pytest.raises(ConfigError, match=message):
        convert(tmp_path, ACOUSTIC.replace(old, new))


def test_merlins_demo(real_data, speechkit, tmp_path):
    confs = sorted((real_data / "merlin_demo" / "conf").iterdir())
    printed = speechkit("tts", "import-conf", *confs, cwd=tmp_path).stdout
    config = load_config(str(tmp_path / "speechkit.yaml"))
    assert (config.corpus.counts, config.vocoder.alpha, config.duration.sizes) == (
        (50, 5, 5),
        0.58,
        (512,) * 4,
    )
    assert config.corpus.mgc.match("acoustic_model/data/mgc") and config.labels.subphone_feats == "full"
    assert "learning_rate" in printed and "fw_alpha" not in printed
    assert "exists" in speechkit("tts", "import-conf", *confs, cwd=tmp_path, status=1).stderr
    assert "acoustic .conf first" in speechkit("tts", "import-conf", *confs[::-1], status=2).stderr
