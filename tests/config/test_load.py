import random
from pathlib import Path

import pytest
import yaml

from speechkit.config.adapt import adapted, choose
from speechkit.config.layers import bundled_presets, bundled_recipes
from speechkit.config.load import load_config
from speechkit.config.manual import reference, template
from speechkit.errors import ConfigError


def load(tmp_path, text, *options):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(str(path), options)


@pytest.mark.parametrize("recipe", bundled_recipes())
def test_init_template_equals_its_recipe_commented_or_not(tmp_path, recipe):
    config = load_config(recipe)
    text = template(recipe, config)
    assert config.name == recipe
    assert load(tmp_path, text).model_dump() == config.model_dump()
    uncommented = "\n".join(
        line.replace("# ", "", 1) if "##" not in line else "" for line in text.splitlines()[1:]
    )
    assert load(tmp_path, uncommented).model_dump() == config.model_dump()


def test_base_then_file_then_set(tmp_path):
    config = load(
        tmp_path, "base: [tiny, transformer]\ntrain: {lr: 1e-4, accum_grad: 3}", "train.accum_grad=7"
    )
    assert (config.corpus.kind, config.model.encoder.type) == ("tiny", "transformer")
    assert (config.name, config.train.lr, config.train.accum_grad) == ("mine", 1e-4, 7)


def test_paths_start_at_the_file_or_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir("/usr")
    config = load(tmp_path, "corpus: {dir: 我的 corpus}", "train.init=a: b#1.pt")
    assert (config.corpus.dir, str(config.train.init)) == (tmp_path / "我的 corpus", "/usr/a: b#1.pt")


@pytest.mark.parametrize(
    "value", ["[attention, ctc_greedy_search]", "attention,ctc_greedy_search", "attention ctc_greedy_search"]
)
def test_list_spellings(value):
    assert load_config("tiny", [f"decode.modes={value}"]).decode.modes == ("attention", "ctc_greedy_search")


@pytest.mark.parametrize("name", ["010", "no", "1.10", "2027-01-02"])
def test_names_stay_text(tmp_path, name):
    assert load(tmp_path, f"name: {name}").name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "train:\n  lr: 1\n  max_epochs: 3",
            r"mine.yaml:3: unknown key train.max_epochs; did you mean train.max_epoch\?",
        ),
        ("max_epoch: 3", r"did you mean train.max_epoch\?"),
        ("seed: 1\ntrain:\n  lr: fast", r"mine.yaml:3: train.lr: .*number.*'fast'"),
        ("train: {lr: .nan}", "train.lr"),
        ("decode:\n  modes: [greedy]", r"mine.yaml:2: decode.modes: .*ctc_greedy_search"),
        ("model:\n  width: 30", r"mine.yaml:2: model: width must be a multiple"),
        ("seed: 1\nseed: 2", r"mine.yaml:2: seed is already set at .*:1"),
        ("train: 3", "train is a section"),
        ("name: ../other", "name"),
        ("version: 2", "version"),
        ("base: mine.yaml", "leads back"),
        ("base: nothing", "neither a YAML file nor one of"),
        ("train: [", "not valid YAML"),
        ("- a", "key: value"),
        ("name: !!python/object/apply:os.getcwd []", "plain value"),
        ("a: &a {b: *a}", "plain value"),
        ("seed: 1\nname: 实验".encode("gbk"), "mine.yaml:2: not UTF-8"),
    ],
)
def test_refusals_name_their_place(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_byte_order_mark_and_crlf(tmp_path):
    text = "seed: 4\ntrain:\n  lr: 0.5\n"
    assert load(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == load(tmp_path, text)


@pytest.mark.parametrize("space", ["\t", "\xa0", "\u3000"])
def test_other_spaces(tmp_path, space):
    assert load(tmp_path, f"train:\n{space}lr:{space}0.5\n").train.lr == 0.5


def test_file_and_set_agree_with_pyyaml_on_random_numbers(tmp_path):
    rng = random.Random(0)
    for _ in range(30):
        train = {
            "lr": 10 ** rng.uniform(-9, 3),
            "max_epoch": rng.randrange(1, 10**6),
            "adapt": rng.random() < 0.5,
        }
        from_file = load(tmp_path, yaml.safe_dump({"train": train}, default_flow_style=rng.random() < 0.5))
        from_set = load(tmp_path, "", *(f"train.{key}={value}" for key, value in train.items()))
        assert from_file == from_set
        assert from_file.train.model_dump(include=set(train)) == train


def test_adaptation_scales_with_the_data_and_yields_to_the_user():
    config = load_config("custom", ["train.lr=0.123"])
    chosen = [adapted(config, choose(hours * 3600, False)) for hours in (0.05, 1, 30, 1000)]
    assert [c.model.width for c in chosen] == sorted({c.model.width for c in chosen})
    assert [c.train.max_epoch for c in chosen] == sorted((c.train.max_epoch for c in chosen), reverse=True)
    assert chosen[0].train.warmup_steps < chosen[-1].train.warmup_steps
    assert {c.train.lr for c in chosen} == {0.123}
    assert choose(3600, False)["base"] in bundled_presets()


def test_the_reference_page_is_current():
    assert (Path(__file__).parents[2] / "docs/config.md").read_text("utf-8") == reference()
