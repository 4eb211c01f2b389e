from speechkit.config.lm import TUNABLE, SearchConfig
from speechkit.lm.tuning import describe, recall, tune


def errors(config):
    return round(100 * (abs(config.acoustic_scale - 1) + abs(config.word_penalty + 3)))


def test_tuning_finds_the_valley_and_drops_rescoring_that_gains_nothing():
    assert tune(SearchConfig(), TUNABLE, errors) == SearchConfig(
        acoustic_scale=1, word_penalty=-3, rescoring_weight=0
    )


def test_given_settings_stay():
    given = SearchConfig(acoustic_scale=0.6)
    assert tune(given, ["word_penalty"], errors) == SearchConfig(acoustic_scale=0.6, word_penalty=-3)


def test_tuned_settings_belong_to_one_graph(tmp_path):
    (tmp_path / "search.json").write_text(describe(SearchConfig(word_penalty=2), "this"))
    assert recall(tmp_path / "search.json", "this").word_penalty == 2
    assert recall(tmp_path / "search.json", "other") is None
