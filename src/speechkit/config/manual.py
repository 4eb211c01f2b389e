"""Text made from the schema: the file that `init` writes, and the config reference."""

import ast
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from speechkit.config.asr import AsrConfig
from speechkit.config.section import Experiment, Section
from speechkit.config.tts import TtsConfig


def notes(section: type[Section]) -> dict[str, str]:
    """The docstring under each field. Read on demand, since pydantic would do it at every start."""
    found = {}
    for cls in reversed(section.__mro__[: section.__mro__.index(Section)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
        assert isinstance(definition, ast.ClassDef)
        for field, after in itertools.pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return found


def entries(section: Section, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, str]]:
    """(key parts, value, note) of every section and setting, in the schema's order."""
    described = notes(type(section))
    for name, value in section:
        yield (*path, name), value, described.get(name, "")
        if isinstance(value, Section):
            yield from entries(value, (*path, name))


def show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def template(recipe: str, config: Experiment) -> str:
    """An editable config that starts from `recipe`, with every key commented out at its current value."""
    lines = [
        "# Each key is shown with the value that the base recipe gives it. Uncomment one to change it.",
        f"base: {show(recipe)}",
    ]
    for parts, value, note in entries(config):
        indent = "  " * (len(parts) - 1)
        if isinstance(value, Section):
            lines += ["", f"{indent}{parts[-1]}:"]
        else:
            lines += textwrap.wrap(note, 100, initial_indent=f"{indent}## ", subsequent_indent=f"{indent}## ")
            mark = "" if parts in (("version",), ("name",)) else "# "
            lines.append(f"{indent}{mark}{parts[-1]}: {show(value)}")
    return "\n".join(lines) + "\n"


def reference() -> str:
    """docs/config.md: a table of every key of each pipeline."""
    lines = [
        "# Config reference",
        "",
        "Made from the schema by `tools/make_config_reference.py`. Recipes change these defaults.",
    ]
    for heading, defaults in (("Recognition", AsrConfig()), ("Voices", TtsConfig())):
        lines += ["", f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for parts, value, note in entries(defaults):
            if not isinstance(value, Section):
                cells = (
                    f"`{'.'.join(parts)}`",
                    f"`{show(value)}`",
                    note.replace("|", "\\|").replace("<", "&lt;"),
                )
                lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"
