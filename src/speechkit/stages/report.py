"""Which files an experiment's report shows. The ledger decides which of them are current."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speechkit.config.asr import AsrConfig, AverageConfig
from speechkit.config.tts import TtsConfig
from speechkit.errors import SpeechkitError
from speechkit.files import lock
from speechkit.pipeline.ledger import Record
from speechkit.pipeline.step import Step
from speechkit.report import history, recognition
from speechkit.report.charts import loss_charts
from speechkit.report.errors import Errors
from speechkit.report.page import write_page
from speechkit.stages import pipeline_steps

log = logging.getLogger(__name__)

MOST_RIVALS = 8
DECODERS = {"decode": ("average",), "runtime-decode": ("average", "export")}
"""The steps that write hypotheses, and the experiment's own steps that lead to each."""


def write_report(config: Any, steps: Sequence[Step], work: Path) -> Path:
    """Write exp/NAME/report.html. If that fails, no older page is left to pass for this one."""
    home = work / "exp" / config.name
    if not home.is_dir():
        raise SpeechkitError(f"{home} does not exist; give the -c, --work-dir and --set of the run")
    path = home / "report.html"
    with lock(home / ".ledger" / "report.lock", str(path)):
        path.unlink(missing_ok=True)
        stages = history.stages(steps)
        if config.pipeline == "tts":
            template, content = "voice.html", _voice(config, stages, work)
        else:
            template, content = "recognition.html", _asr(config, stages, work)
        write_page(path, template, {"name": config.name, "stages": stages, **content})
    for stage in stages.values():
        if stage.step.result and stage.behind:
            log.warning("the report marks %s as out of date; `speechkit status` says why", stage.step.name)
    return path


def _asr(config: AsrConfig, stages: Mapping[str, history.Stage], work: Path) -> dict[str, Any]:
    from speechkit.data.tables import read_texts
    from speechkit.stages.decoding import by_character

    home, test = work / "exp" / config.name, work / "data" / "test"
    scored = {
        output.parent.name: stage
        for stage in stages.values()
        for output in stage.step.outputs
        if output.name == "wer" and not stage.verdict.has_work and output.with_name("text").exists()
    }
    content: dict[str, Any] = {
        "curves": loss_charts(home / "metrics.jsonl"),
        "corpus": recognition.corpus(work / "data"),
        "results": None,
        "comparisons": [],
    }
    if not (scored and (test / "text").exists() and (references := read_texts(test / "text"))):
        return content
    char = by_character(config, test / "text")

    def score(hypotheses: Path) -> Errors:
        return Errors(references, read_texts(hypotheses), char, config.text)

    scores = {mode: score(home / mode / "text") for mode in scored}
    records = sorted(home.parent.glob("*/.ledger/decode.json"), key=lambda path: -path.stat().st_mtime)
    others = [path.parents[1].name for path in records if not path.parents[1].samefile(home)]
    ours = [stage.step for stage in stages.values() if stage.step.home == home]
    rivals = [_rival(config, ours, name, work) for name in others[:MOST_RIVALS]]
    return content | {
        "measure": "CER" if char else "WER",
        "results": recognition.results(scores, test, work, config.corpus.allow_pipes),
        "behind": [mode for mode, stage in scored.items() if stage.behind],
        "comparisons": recognition.comparisons(scores, rivals, score),
        "more_rivals": len(others) - len(rivals),
    }


def _rival(config: AsrConfig, ours: Sequence[Step], name: str, work: Path) -> recognition.Rival:
    """Its config is unknown, so it is judged by its records and its files."""
    home, note = work / "exp" / name, ""
    texts: dict[str, Path] = {}
    alike = config.model_copy(update={"name": name, "average": AverageConfig()})
    steps = {step.name: step for step in pipeline_steps(alike, work)}
    try:
        for decoder, earlier in DECODERS.items():
            if not (record := Record.read(steps[decoder].record)):
                continue
            if changed := [one for one in (*earlier, decoder) if history.has_moved_on(steps[one])]:
                note += f"Its {decoder} is out of date and left out: {changed[0]} must run again. "
            else:
                texts |= {
                    Path(key).parent.name: home / key for key in record.outputs if key.endswith("/text")
                }
        return recognition.Rival(name, history.differences(ours, [steps[s.name] for s in ours]), texts, note)
    except SpeechkitError as error:
        return recognition.Rival(name, {}, {}, str(error))


def _voice(config: TtsConfig, stages: Mapping[str, history.Stage], work: Path) -> dict[str, Any]:
    from speechkit.report.voice import sentences
    from speechkit.stages.tts import MEASURES, feature_paths
    from speechkit.tts.layout import folders

    home, score = work / "exp" / config.name, stages["score"]
    models = "duration", "acoustic"
    curves = [chart for name in models for chart in loss_charts(home / name / "metrics.jsonl", name)]
    content: dict[str, Any] = {"curves": curves, "measures": MEASURES, "scores": None, "sentences": []}
    if score.verdict.has_work:
        return content
    if score.step.result:
        score.step.result()  # refuses a file that holds no scores
    content["scores"] = json.loads((home / "metrics.json").read_bytes())
    if score.record:  # only then are the predictions known to fit the features
        audio = folders(config.corpus).get("audio")
        recordings = audio.files if audio and audio.path.is_dir() else {}
        content["sentences"] = sentences(
            feature_paths(work), home / "predictions.npz", home / "wav", recordings
        )
    return content
