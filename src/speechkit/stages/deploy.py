"""Stages 6 and 7 of a recognition recipe: export, the language model, its graph and decoding with it."""

import json
import logging
import random
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from speechkit.config.asr import AsrConfig
from speechkit.config.lm import TUNABLE, thresholds
from speechkit.data.fingerprints import list_fingerprint
from speechkit.data.workers import cores
from speechkit.errors import ConfigError, SpeechkitError, missing_extra
from speechkit.files import write_text
from speechkit.pipeline.step import Input, Staged, Step
from speechkit.stages.decoding import by_character, held_out, score, wer_table, write_hypotheses

if TYPE_CHECKING:
    from speechkit.data.tokens import Tokenizer

log = logging.getLogger(__name__)

TOKENIZER = "tokenizer.json"
"""The model's own tokeniser. It stays the same when a model is trained again, and so does the graph."""
GRAPH_FILES = "TLG.fst", "words.txt", "units.txt", "lexicon.txt", "graph.json"


def steps(config: AsrConfig, work: Path) -> list[Step]:
    home, data = work / "exp" / config.name, work / "data"
    return [
        _export(config, home),
        _lm(config, home, data),
        _graph(config, home, data),
        _decode(config, home, data),
    ]


def _tokenizer(home: Path) -> "Tokenizer":
    from speechkit.data.tokens import Tokenizer

    try:
        return Tokenizer.from_state(json.loads((home / TOKENIZER).read_bytes()))
    except (ValueError, KeyError, TypeError, RuntimeError):
        raise SpeechkitError(f"{home / TOKENIZER} is damaged; delete it and run stage 6 again") from None


def _export(config: AsrConfig, home: Path) -> Step:
    has_extra = all(map(find_spec, ("onnx", "onnxruntime")))
    with_onnx = has_extra if config.export.onnx is None else config.export.onnx
    names = ["final.zip", "final_quant.zip", *["final.onnx"] * with_onnx, "units.txt", TOKENIZER]

    def check() -> None:
        if with_onnx and not has_extra:
            raise missing_extra("export.onnx", "onnx")

    def action(staged: Staged) -> None:
        from speechkit.asr.export import export_onnx, export_script
        from speechkit.asr.model.file import Model

        model = Model.load(home / "final.pt")
        export_script(model, staged(home / "final.zip"))
        export_script(model, staged(home / "final_quant.zip"), int8=True)
        if with_onnx:
            export_onnx(model, staged(home / "final.onnx"))
        write_text(staged(home / "units.txt"), model.tokenizer.table())
        write_text(staged(home / TOKENIZER), json.dumps(model.tokenizer.state()))

    outputs, inputs = [home / name for name in names], {"final.pt": Input(home / "final.pt")}
    return Step("export", 6, home, action, outputs, inputs, {"export.onnx": with_onnx}, check=check)


def _lm(config: AsrConfig, home: Path, data: Path) -> Step:
    lm, folder = config.lm, data / "local" / "lm"
    train, dev, words = data / "train/text", data / "dev/text", lm.lexicon or data / "local/lexicon.txt"
    model, unspellable, report = folder / "lm.arpa", folder / "unspellable.txt", folder / "report.txt"
    inputs, outputs = {"units": Input(home / TOKENIZER), "dev text": Input(dev)}, [unspellable, report]
    if lm.arpa:
        inputs["lm.arpa"] = Input(lm.arpa)
    else:
        inputs |= {"train text": Input(train), "lexicon": Input(words, optional=not lm.lexicon)}
        outputs.append(model)
    if lm.extra_text:
        inputs["lm.extra_text"] = Input(lm.extra_text)

    def check() -> None:
        thresholds(lm.prune, lm.order)
        if lm.arpa and (lm.extra_text or lm.lexicon or any(lm.prune)):
            raise ConfigError(
                "lm.arpa is used as it is, so lm.extra_text, lm.lexicon and lm.prune do not apply. "
                "Unset them; graph.max_order makes its graph smaller"
            )

    def action(staged: Staged) -> None:
        from speechkit.lm.prepare import check_lm, train_lm

        if lm.arpa:
            lexicon, lines = check_lm(lm.arpa, _tokenizer(home), dev)
        else:
            lexicon, lines = train_lm(lm, _tokenizer(home), train, dev, words, staged(model))
        write_text(staged(unspellable), "".join(f"{word}\t{why}\n" for word, why in lexicon.rejected.items()))
        if lexicon.rejected:
            log.info(
                "left out %d words that the units cannot spell; see %s", len(lexicon.rejected), unspellable
            )
        write_text(staged(report), "\n".join(lines) + "\n")
        log.info("%s", "\n".join(lines))

    settings = {} if lm.arpa else lm.settings("lm", without=("arpa", "extra_text", "lexicon"))
    return Step("lm", 7, folder, action, outputs, inputs, settings, check=check)


def _graph(config: AsrConfig, home: Path, data: Path) -> Step:
    folder, model = data / "lang_test", config.lm.arpa or data / "local/lm/lm.arpa"

    def action(staged: Staged) -> None:
        from speechkit.lm import tlg

        tlg.build(model, _tokenizer(home), config.graph, staged(folder / "TLG.fst").parent)

    inputs = {"units": Input(home / TOKENIZER), "lm.arpa": Input(model)}
    settings = config.graph.settings("graph", without=("max_memory_gb",))
    return Step("graph", 7, folder, action, [folder / name for name in GRAPH_FILES], inputs, settings)


def _decode(config: AsrConfig, home: Path, data: Path) -> Step:
    runtime, graph, folder = config.runtime, data / "lang_test", home / "lm_with_runtime"
    export = home / ("final_quant.zip" if runtime.model == "int8" else "final.zip")
    text, wer, search = folder / "text", folder / "wer", folder / "search.json"
    free = [name for name in TUNABLE if runtime.tune and name not in runtime.model_fields_set]

    def action(staged: Staged) -> None:
        from speechkit.asr.runtime import Runtime
        from speechkit.config.lm import SearchConfig
        from speechkit.lm.tuning import describe

        entries = partial(held_out, config, data.parent)
        decoder = Runtime(export, graph, runtime, config.decode, config.jobs or cores())
        chosen: SearchConfig = runtime
        if free:
            dev = sorted(entries("dev"), key=lambda entry: entry.key)
            sample = random.Random(config.seed).sample(dev, min(len(dev), runtime.tune_utterances))
            chosen = decoder.tune(sample, by_character(config, data / "test/text"), free)
        texts, factor = decoder.decode(entries("test"), chosen)
        write_hypotheses(texts, data / "test/data.list", staged(text))
        write_text(staged(search), describe(chosen, decoder.search.graph.digest))
        score(config, data / "test/text", staged(text), staged(wer))
        log.info("real-time factor %.4f with %d jobs", factor, decoder.jobs)
        write_text(folder / "rtf", f"{factor:.5f}\n")  # no output of the step: it differs from run to run

    inputs = {"the export": Input(export), "test text": Input(data / "test/text")}
    inputs |= {name: Input(graph / name) for name in GRAPH_FILES[:3]}
    for name in ["test", *["dev"] * bool(free)]:
        inputs[f"{name} list"] = Input(data / name / "data.list", list_fingerprint)
    settings = runtime.settings("runtime") | {f"runtime.{name}": "tuned" for name in free}
    settings |= config.text.settings("text") | {"seed": config.seed}
    settings |= {
        f"decode.{key}": getattr(config.decode, key) for key in ("reverse_weight", "max_seconds", "score_by")
    }
    return Step(
        "runtime-decode",
        7,
        home,
        action,
        [text, wer, search],
        inputs,
        settings,
        result=lambda: wer_table([wer]),
    )
