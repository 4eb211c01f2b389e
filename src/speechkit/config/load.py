"""From a recipe and --set options to a checked config."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from speechkit.config.layers import Setting, bundled_recipes, locate, read_file, read_option
from speechkit.config.section import Experiment, Section
from speechkit.errors import ConfigError
from speechkit.files import find_file

S = TypeVar("S", bound=Section)


def load_config(
    recipe: str, options: Sequence[str] = (), between: Mapping[str, Setting] | None = None
) -> Experiment:
    """Read a bundled recipe or a YAML file, then apply `between`, then the KEY=VALUE `options`."""
    path = locate(recipe, Path(), bundled_recipes(), "-c")
    stem = path.absolute().parent.name if path.name == "config.yaml" else path.stem
    settings = {"name": Setting(stem, str(path), path.parent)} | read_file(path) | dict(between or {})
    for option in options:
        settings |= read_option(option)
    if "pipeline" in settings and settings["pipeline"].value == "tts":
        from speechkit.config.tts import TtsConfig

        return build(TtsConfig, settings)
    from speechkit.config.asr import AsrConfig

    return build(AsrConfig, settings)


def build(schema: type[S], settings: Mapping[str, Setting]) -> S:
    """Check dotted settings against a schema. Every problem is reported, each with its place."""
    fields = dict(schema_fields(schema))
    tree: dict[str, Any] = {}
    problems = []
    for key, setting in settings.items():
        owner = next(
            (k for k in fields if key.startswith(f"{k}.") and _holds(fields[k].annotation, dict)), None
        )
        if key in fields:
            if setting.value is not None or not _holds(fields[key].annotation, dict):
                _put(tree, key.split("."), _convert(setting, fields[key].annotation))
        elif owner:
            _put(tree, [*owner.split("."), key[len(owner) + 1 :]], setting.value)
        elif inside := [name for name in fields if name.startswith(f"{key}.")]:
            if setting.value is not None:  # a heading with nothing under it is harmless
                problems.append(f"{setting.place}: {key} is a section; set a key in it, such as {inside[0]}")
        else:
            problems.append(f"{setting.place}: unknown key {key}; did you mean {_nearest(key, fields)}?")
    try:
        config = schema.model_validate(tree)
    except ValidationError as error:
        problems += [_explain(problem, settings) for problem in error.errors()]
    if problems:
        raise ConfigError("\n".join(problems))
    return config


def schema_fields(schema: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of a schema."""
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from schema_fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _put(tree: dict[str, Any], parts: list[str], value: Any) -> None:
    for part in parts[:-1]:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    tree[parts[-1]] = value


def _holds(annotation: Any, kind: type) -> bool:
    return kind in (annotation, get_origin(annotation)) or any(_holds(a, kind) for a in get_args(annotation))


def _convert(setting: Setting, annotation: Any) -> Any:
    """What the schema cannot do for itself: split lists, anchor paths and match numeric choices."""

    def one(text: Any, annotation: Any) -> Any:
        if not isinstance(text, str):
            return text
        if _holds(annotation, Path):
            name = os.path.expanduser(text)
            if not setting.place.startswith("--set"):  # a file's text is UTF-8, whatever the locale
                name = find_file(name, os.path.abspath(setting.folder))
            return Path(os.path.abspath(name))
        if get_origin(annotation) is Literal:
            return next((choice for choice in get_args(annotation) if str(choice) == text), text)
        if get_origin(annotation) is Annotated:
            return one(text, get_args(annotation)[0])
        return text

    value = setting.value
    if isinstance(value, str) and (_holds(annotation, tuple) or _holds(annotation, list)):
        value = [value] if _holds(annotation, Path) else re.findall(r"[^,\s]+", value)
    return [one(item, annotation) for item in value] if isinstance(value, list) else one(value, annotation)


def _nearest(key: str, known: Mapping[str, object]) -> str:
    def likeness(other: str) -> float:
        pairs = (key, other), (key.rpartition(".")[2], other.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    return max(known, key=likeness)


def _explain(problem: Mapping[str, Any], settings: Mapping[str, Setting]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    message = problem["msg"].removeprefix("Value error, ")
    if key in settings:
        return f"{settings[key].place}: {key}: {message}; got {problem['input']!r}"
    # A rule over several keys: point at the last one set that the message names.
    related = [k for k in settings if k.startswith(key) and k.rpartition(".")[2] in message]
    return ": ".join(filter(None, [settings[related[-1]].place if related else "config", key, message]))
