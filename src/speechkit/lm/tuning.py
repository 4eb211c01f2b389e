"""Choosing the weights of the graph search on dev data, and finding them again."""

import itertools
import json
import math
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from speechkit.config.lm import SearchConfig
from speechkit.errors import SpeechkitError

VERSION = 1

ROUNDS: list[dict[str, tuple[float, ...]]] = [
    {
        "acoustic_scale": (0.35, 0.5, 0.7, 1, 1.4, 2, 3, 4.5, 7, 10),
        "word_penalty": (-6, -4.5, -3, -1.5, 0, 1.5, 3),
    },
    {"unknown_penalty": (-5, 0, 5, 10, 15)},
    {"rescoring_weight": (0, 0.25, 0.5, 1, 2, 4)},
]
TRIALS = sum(math.prod(map(len, axes.values())) for axes in ROUNDS)


def tune(config: SearchConfig, free: Collection[str], errors: Callable[[SearchConfig], int]) -> SearchConfig:
    """Search a grid of the `free` settings, one round after another, starting from `config`.

    Dev sets are small, so a point is judged together with its neighbours. Of equals, the nearest wins.
    """
    for axes in ROUNDS:
        if not (axes := {name: values for name, values in axes.items() if name in free}):
            continue
        # Rescoring is slow, and has a round of its own.
        base = config if "rescoring_weight" in axes else config.model_copy(update={"rescoring_weight": 0.0})
        places = np.array(list(itertools.product(*(range(len(values)) for values in axes.values()))))
        points = [
            {name: float(axes[name][i]) for name, i in zip(axes, place, strict=True)} for place in places
        ]
        counts = np.array([errors(base.model_copy(update=point)) for point in points])
        steps = abs(places[:, None] - places).sum(2)
        weights = 4 * (steps == 0) + (steps == 1)
        start = [abs(np.array(values) - getattr(config, name)).argmin() for name, values in axes.items()]
        best = np.lexsort((abs(places - start).sum(1), weights @ counts / weights.sum(1)))[0]
        if "rescoring_weight" in axes and counts[best] >= counts[0]:  # it must earn its time
            best = 0
        config = config.model_copy(update=points[best])
    return config


def describe(config: SearchConfig, graph_digest: str | None) -> str:
    """The text of search.json: a search's settings, with the graph that they suit."""
    settings = config.model_dump(include=set(SearchConfig.model_fields))
    return json.dumps({"version": VERSION, "graph": graph_digest, "search": settings}, indent=1) + "\n"


def recall(path: Path, graph_digest: str | None) -> SearchConfig | None:
    """The settings in a search.json, if it exists and is for this graph."""
    try:
        content = json.loads(path.read_bytes())
        suits = content["version"] == VERSION and content["graph"] == graph_digest
        return SearchConfig(**content["search"]) if suits else None
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise SpeechkitError(f"{path} is damaged; delete it or run stage 7 again") from None
