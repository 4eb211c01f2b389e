"""Reading YAML files and --set options as flat, dotted keys that remember where they came from."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from speechkit.errors import ConfigError, SpeechkitError
from speechkit.files import read_lines

MAX_VALUES, MAX_DEPTH = 10_000, 50
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# YAML takes only plain spaces for an indent and after a colon; editors also put tabs and wide spaces there.
_LAYOUT_SPACE = re.compile(r"(?m)(?:^|(?<=:))[^\S\n]+")
_PACKAGE = Path(__file__).parent.parent
# A wheel has recipes/ and conf/ inside the package; a checkout has them beside src/.
BUNDLED = _PACKAGE if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent.parent


@dataclass(frozen=True)
class Setting:
    value: Any
    place: str
    """FILE:LINE, or the option that gave it."""
    folder: Path
    """What a relative path in it starts from."""


def bundled_recipes() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(BUNDLED.glob("recipes/*/config.yaml"))}


def bundled_presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("conf/*.yaml"))}


def locate(name: str, folder: Path, bundled: Mapping[str, Path], place: str) -> Path:
    """Find a config by its bundled name or its path."""
    if name in bundled:
        return bundled[name]
    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise ConfigError(f"{place}: {name} is neither a YAML file nor one of: {', '.join(bundled)}")
    return path


def read_file(path: Path, above: tuple[Path, ...] = ()) -> dict[str, Setting]:
    """The settings of a file, laid over those of the files that its `base` names."""
    if path.resolve() in above:
        raise ConfigError(f"{path}: base leads back to this file")
    own = read_yaml(path)
    settings: dict[str, Setting] = {}
    if base := own.pop("base", None):
        for name in base.value if isinstance(base.value, list) else [base.value]:
            found = locate(str(name), path.parent, bundled_presets() | bundled_recipes(), base.place)
            settings |= read_file(found, (*above, path.resolve()))
    return settings | own


def read_yaml(path: Path) -> dict[str, Setting]:
    """The values in one YAML file, by dotted key."""
    try:
        for _ in read_lines(path):  # for its checks: YAML itself needs the indentation
            pass
    except SpeechkitError as error:
        raise ConfigError(str(error)) from None
    text = _LAYOUT_SPACE.sub(lambda run: " " * len(run[0].expandtabs()), path.read_text(encoding="utf-8-sig"))
    root = _parse(unicodedata.normalize("NFC", text), str(path))
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise ConfigError(f"{path}: expected lines of `key: value`")
    settings: dict[str, Setting] = {}
    for key, node, line in _leaves(root, "", 1):
        place = f"{path}:{line}"
        if key in settings:
            raise ConfigError(f"{place}: {key} is already set at {settings[key].place}")
        if len(settings) >= MAX_VALUES:
            raise ConfigError(f"{path}: a config may hold at most {MAX_VALUES:,} values")
        settings[key] = Setting(_value(node, place), place, path.parent)
    return settings


def read_option(option: str) -> dict[str, Setting]:
    """The values in one KEY=VALUE. A value is plain text unless it is null, a [list] or a {mapping}."""
    key, equals, text = (part.strip() for part in option.partition("="))
    place = f"--set {option}"
    if not key or not equals:
        raise ConfigError(f"{place}: expected KEY=VALUE")
    if text.startswith(("[", "{")) and (root := _parse(text, place)):
        return {k: Setting(_value(node, place), place, Path()) for k, node, _ in _leaves(root, key, 1)}
    return {key: Setting(None if text in ("", "null") else text, place, Path())}


def _parse(text: str, place: str) -> yaml.Node | None:
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):  # composing recurses, and libyaml would overrun the stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ConfigError(f"{place}: not valid YAML here: it is nested over {MAX_DEPTH} deep")
        return yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; check the indents up to here, where a tab is 8 spaces" * ("block" in str(error.context))
        raise ConfigError(f"{place}:{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{place}: not valid YAML: {error}") from None


def _leaves(node: yaml.Node, key: str, line: int) -> Iterator[tuple[str, yaml.Node, int]]:
    # The depth limit ends an alias that holds itself.
    if isinstance(node, yaml.MappingNode) and node.value and key.count(".") < 8:
        for name, child in node.value:
            part = name.value.strip() if isinstance(name, yaml.ScalarNode) else "?"
            yield from _leaves(child, f"{key}.{part}" if key else part, name.start_mark.line + 1)
    elif key:
        yield key, node, line


def _value(node: yaml.Node, place: str, in_list: bool = False) -> Any:
    """Scalars stay text, for the schema to convert: YAML would read a name like 010 or `no` as 8 or false."""
    if isinstance(node, yaml.ScalarNode) and node.tag.rpartition(":")[2] in _SCALARS:
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode) and node.tag.endswith(":seq") and not in_list:
        return [_value(item, place, True) for item in node.value]
    if isinstance(node, yaml.MappingNode) and not node.value:
        return None
    raise ConfigError(f"{place}: expected a plain value or a list of plain values")


_SCALARS = ("str", "int", "float", "bool", "null", "timestamp")
