"""Merlin's acoustic and duration .conf files as a speechkit config."""

import ast
import configparser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from speechkit.config.layers import Setting
from speechkit.config.load import build
from speechkit.config.tts import TtsConfig
from speechkit.errors import ConfigError
from speechkit.files import read_lines

MAX_LINES = 5_000
COUNTS = ("train_file_number", "valid_file_number", "test_file_number")


class Conf:
    """One file's values by key, whatever their section. It remembers which have been asked for."""

    def __init__(self, path: Path) -> None:
        self.path, self.parser = path, configparser.ConfigParser(inline_comment_prefixes=("#", ";"))
        lines = dict(read_lines(path, compose=False))
        if max(lines, default=0) > MAX_LINES:
            raise ConfigError(f"{path} is over {MAX_LINES:,} lines long")
        text, depth = [], 0
        for number in range(1, max(lines, default=0) + 1):
            line = lines.get(number, "")
            text.append(" " * (depth > 0) + line)  # only a list may go on over several lines
            depth += 0 if line.startswith(("#", ";")) else line.count("[") - line.count("]")
        try:
            self.parser.read_string("\n".join(text), str(path))
        except configparser.Error as error:
            raise ConfigError(" ".join(str(error).split())) from None
        variables = self.parser.defaults()
        self.sections = {key: name for name in self.parser.sections() for key in self.parser[name]}
        self.sections |= dict.fromkeys(variables, "DEFAULT")
        self.left = dict(self.sections)

    def take(self, key: str, parse: Callable[[str], Any] = str) -> Any:
        """The value, or None if it is absent."""
        if key not in self.sections:
            return None
        self.left.pop(key, None)
        try:
            text = self.parser[self.sections[key]][key].strip("\"'")
            return None if text in ("", "None") else parse(text)
        except (configparser.Error, ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            raise ConfigError(f"{self.path}: cannot read {key}: {error}") from None

    def agree(self, key: str, value: Any, parse: Callable[[str], Any] = str) -> None:
        """Count a key as carried over only if it has the value that speechkit will use."""
        if self.take(key, parse) not in (None, value):
            self.left[key] = self.sections[key]


def _list(text: str) -> list[Any]:
    return list(ast.literal_eval(text))


def _network(conf: Conf) -> dict[str, Any]:
    layers = conf.take("hidden_layer_type", _list)
    if not layers:
        raise ConfigError(f"{conf.path} has no hidden_layer_type; is it one of Merlin's .conf files?")
    conf.agree("output_activation", "linear", str.lower)
    return {
        "layers": [str(layer).upper() for layer in layers],
        "sizes": conf.take("hidden_layer_size", _list),
        "dropout": conf.take("dropout_rate", float) or 0.0,
    }


def import_conf(acoustic_path: Path, duration_path: Path) -> tuple[str, list[str]]:
    """The YAML text, and a line for each section with keys that it does not carry over."""
    acoustic, duration = Conf(acoustic_path), Conf(duration_path)
    networks = {"duration": _network(duration), "acoustic": _network(acoustic)}
    if "dur" in (acoustic.take("output_features", _list) or []) or "mgc" in duration.sections:
        raise ConfigError("give the acoustic .conf first, then the duration .conf")
    acoustic.agree("output_features", ["mgc", "lf0", "vuv", "bap"], _list)
    duration.agree("output_features", ["dur"], _list)
    if (vocoder := acoustic.take("vocoder_type") or "STRAIGHT").upper() != "WORLD":
        raise ConfigError(
            f"{acoustic_path}: vocoder_type is {vocoder}, and only WORLD's features can be read"
        )

    def path(text: str) -> str:
        return str(Path(text).absolute())

    counts = [acoustic.take(key, int) for key in COUNTS]
    epochs = acoustic.take("training_epochs", int)
    tree: dict[str, Any] = {
        "corpus": {
            "label_type": acoustic.take("label_type"),
            "labels": acoustic.take("label_align", path),
            "questions": acoustic.take("question_file_name", path),
            **{stream: acoustic.take(f"in_{stream}_dir", path) for stream in ("mgc", "lf0", "bap")},
            "ids": acoustic.take("file_id_list", path),
            "counts": counts if any(counts) else None,
        },
        "labels": {
            "subphone_feats": acoustic.take("subphone_feats"),
            "silence": acoustic.take("silence_pattern", _list) or ["*-#+*"],
        },
        "vocoder": {
            "sample_rate": acoustic.take("samplerate", int) or 48000,
            "coefficients": acoustic.take("mgc", int),
            "alpha": acoustic.take("fw_alpha", float),
        },
        **networks,
        "train": {"max_epoch": epochs, "decay_epochs": epochs},
    }
    tree = {name: {k: v for k, v in section.items() if v is not None} for name, section in tree.items()}
    for key in ("silence_pattern", "label_type", "question_file_name", *COUNTS):
        duration.agree(key, acoustic.take(key))
    duration.agree("training_epochs", epochs, int)
    acoustic.agree("add_frame_features", "true", str.lower)
    duration.agree("add_frame_features", "false", str.lower)
    duration.agree("subphone_feats", "none")

    places = {name: str(duration_path if name == "duration" else acoustic_path) for name in tree}
    flat = {f"{name}.{k}": Setting(v, places[name], Path()) for name in tree for k, v in tree[name].items()}
    build(TtsConfig, flat)
    notes = [
        f"{conf.path.name} [{section}]: {', '.join(keys)}"
        for conf in (acoustic, duration)
        for section in ["DEFAULT", *conf.parser.sections()]
        if (keys := [key for key, found in conf.left.items() if found == section])
    ]
    comments = "".join(f"# {' '.join(line.split())}\n" for line in ["Not carried over from Merlin:", *notes])
    document = {"base": "voice_merlin", **{name: section for name, section in tree.items() if section}}
    return comments + yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, default_flow_style=False
    ), notes
