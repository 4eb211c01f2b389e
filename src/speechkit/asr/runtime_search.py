"""A decoding graph or an n-gram model as part of the recogniser's search."""

import logging
from pathlib import Path
from typing import Any

from speechkit.asr.search.types import Encoded, Hypothesis
from speechkit.config.decode import DecodeConfig
from speechkit.config.layers import Setting
from speechkit.config.lm import TUNABLE, SearchConfig
from speechkit.config.load import build
from speechkit.data.tokens import Tokenizer
from speechkit.errors import ConfigError
from speechkit.lm import tuning
from speechkit.lm.fusion import KenlmFusion
from speechkit.lm.graph import Graph
from speechkit.lm.search import GraphSearch

log = logging.getLogger(__name__)

FUSION_KEYS = "acoustic_scale", "word_penalty", "unknown_penalty"


def _overridden(config: SearchConfig, settings: dict[str, Any]) -> SearchConfig:
    values = config.model_dump() | settings
    return build(SearchConfig, {key: Setting(value, "the search", Path()) for key, value in values.items()})


def fusion(path: Path, tokenizer: Tokenizer, settings: dict[str, Any]) -> KenlmFusion:
    if others := [key for key in settings if key not in FUSION_KEYS]:
        raise ConfigError(f"{others[0]} is for a graph; shallow fusion takes {', '.join(FUSION_KEYS)}")
    return KenlmFusion(path, tokenizer, _overridden(SearchConfig(), settings))


class GraphPass:
    """The graph search as an engine's first pass, with the weights that stage 7 tuned for `model`, if any."""

    def __init__(self, path: Path, model: Path, tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
        graph = Graph.load(path, tokenizer)
        record = model.parent / "lm_with_runtime" / "search.json"
        if tuned := tuning.recall(record, graph.digest):
            log.info("from %s: %s", record, ", ".join(f"{key} {getattr(tuned, key):g}" for key in TUNABLE))
        self.search, self.config = GraphSearch(graph), _overridden(tuned or SearchConfig(), settings)

    def __call__(self, encoded: Encoded) -> list[list[Hypothesis]]:
        rows = zip(encoded.log_probs.cpu().numpy(), encoded.lengths.tolist(), strict=True)
        found = (self.search.hypotheses(log_probs[:length], self.config) for log_probs, length in rows)
        return [[Hypothesis(units, score) for units, score in scores.items()] for scores in found]

    def weighted(self, config: DecodeConfig) -> DecodeConfig:
        """`config`, ranking as the rescoring weight does unless it has a CTC weight of its own."""
        if "ctc_weight" in config.model_fields_set or config.modes != ("attention_rescoring",):
            return config
        if weight := self.config.rescoring_weight:
            return config.model_copy(update={"ctc_weight": 1 / weight})
        return config.model_copy(update={"modes": ("ctc_prefix_beam_search",)})
