"""The voice pipeline."""

import importlib.util
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechkit.config.tts import NetworkConfig, TtsConfig
from speechkit.data.workers import cores
from speechkit.errors import SpeechkitError, missing_extra
from speechkit.pipeline.step import Input, Staged, Step
from speechkit.stages.training import CHECKPOINTS
from speechkit.tts import layout

if TYPE_CHECKING:
    from speechkit.tts.vocoder import Vocoder

MEASURES = {
    "mcd": "MCD dB",
    "bap": "BAP dB",
    "f0_rmse": "F0 RMSE Hz",
    "f0_corr": "F0 corr",
    "vuv": "V/UV %",
    "dur_rmse": "Dur RMSE",
    "dur_corr": "Dur corr",
}


def steps(config: TtsConfig, work: Path) -> list[Step]:
    data, exp = work / "data" / "tts", work / "exp" / config.name
    paths = feature_paths(work)
    statistics = data / "statistics.npz"
    lists = {path.name: Input(path) for path in paths.lists.values()}
    labelled = lists | {path.name: Input(path) for path in (paths.linguistic, statistics)}
    features = labelled | {path.name: Input(path) for path in (paths.acoustics, paths.acoustics_index)}
    return [
        *_data_steps(config, data, paths, statistics),
        _train_step(config, "duration", 4, exp, paths, statistics, labelled),
        _train_step(config, "acoustic", 5, exp, paths, statistics, features),
        *_result_steps(config, exp, paths, statistics, features),
    ]


def feature_paths(work: Path) -> layout.FeaturePaths:
    data = work / "data" / "tts"
    lists = {name: data / f"{name}.list" for name in layout.SETS}
    return layout.FeaturePaths(lists, data / "linguistic.npz", data / "acoustics.f32", data / "acoustics.npz")


def _vocoder(config: TtsConfig) -> "Vocoder":
    from speechkit.tts.vocoder import Vocoder

    return Vocoder(**config.vocoder.model_dump())


def _need_world() -> None:
    if not importlib.util.find_spec("pyworld"):
        raise missing_extra("the WORLD vocoder", "tts")


def _data_steps(config: TtsConfig, data: Path, paths: layout.FeaturePaths, statistics: Path) -> list[Step]:
    corpus, columns = config.corpus, data / "columns.txt"
    sources = {f"corpus.{key}": Input(f.path, f.fingerprint) for key, f in layout.folders(corpus).items()}
    sound = {
        key: i for key, i in sources.items() if key.removeprefix("corpus.") in ("audio", *layout.STREAMS)
    }
    text = {key: i for key, i in sources.items() if key not in sound}
    if found := layout.question_files(corpus):
        text["corpus.questions"] = Input(found[0])
    id_lists = {key: getattr(corpus, key) for key in ("ids", "train_ids", "valid_ids", "test_ids")}
    lists = {path.name: Input(path) for path in paths.lists.values()}
    vocoder, labels = config.vocoder.settings("vocoder"), config.labels.settings("labels")
    labels |= {"vocoder.shift_ms": config.vocoder.shift_ms, "corpus.extra_width": corpus.extra_width}

    def prepare(staged: Staged) -> None:
        from speechkit.tts.corpus import prepare

        prepare(corpus, config.labels, _vocoder(config), {name: staged(p) for name, p in paths.lists.items()})

    def linguistic(staged: Staged) -> None:
        from speechkit.tts.store import write_linguistic

        outputs = staged(paths.linguistic), staged(columns)
        write_linguistic(corpus, config.labels, config.vocoder.shift_ms, paths.lists, *outputs)

    def acoustics(staged: Staged) -> None:
        from speechkit.tts.store import write_acoustics

        outputs = staged(paths.acoustics), staged(paths.acoustics_index)
        write_acoustics(corpus, _vocoder(config), paths.lists, *outputs, config.jobs or cores())

    def normalise(staged: Staged) -> None:
        from speechkit.tts.normalise import write_statistics

        write_statistics(paths, corpus.tolerance, staged(statistics))

    def check() -> None:
        layout.check_layout(corpus)

    def check_with_world() -> None:
        check()
        if "corpus.audio" in sound:
            _need_world()

    return [
        Step(
            "prepare",
            0,
            data,
            prepare,
            list(paths.lists.values()),
            sources | {f"corpus.{key}": Input(path) for key, path in id_lists.items() if path},
            corpus.settings("corpus") | labels | vocoder,
            check=check,
        ),
        Step(
            "linguistic", 1, data, linguistic, [paths.linguistic, columns], lists | text, labels, check=check
        ),
        Step(
            "acoustics",
            2,
            data,
            acoustics,
            [paths.acoustics, paths.acoustics_index],
            lists | sound,
            vocoder,
            check=check_with_world,
        ),
        Step(
            "normalise",
            3,
            data,
            normalise,
            [statistics],
            lists | {path.name: Input(path) for path in paths[1:]},
            labels | vocoder,
        ),
    ]


def _feature_settings(config: TtsConfig) -> dict[str, Any]:
    """Later steps record these too, so that a run refuses features made with other settings."""
    return config.labels.settings("labels") | config.vocoder.settings("vocoder")


def _train_step(
    config: TtsConfig,
    name: str,
    stage: int,
    exp: Path,
    paths: layout.FeaturePaths,
    statistics: Path,
    inputs: Mapping[str, Input],
) -> Step:
    network: NetworkConfig = getattr(config, name)
    home = exp / name

    def action(staged: Staged) -> None:
        from speechkit.tts.train import train_network

        train_network(
            network,
            config.train,
            paths,
            statistics,
            staged(home / "model.pt"),
            folder=home,
            shift_ms=config.vocoder.shift_ms,
            seed=config.seed,
            device=config.device,
        )

    settings = network.settings(name) | config.train.settings("train") | {"seed": config.seed}
    return Step(
        f"train-{name}",
        stage,
        home,
        action,
        [home / "model.pt"],
        inputs,
        settings | _feature_settings(config),
        checkpoints=CHECKPOINTS,
        growable=["train.max_epoch"],
        distributed=True,
    )


def _result_steps(
    config: TtsConfig, exp: Path, paths: layout.FeaturePaths, statistics: Path, features: dict[str, Input]
) -> list[Step]:
    voice, wav, predictions, metrics = (
        exp / n for n in ("voice.pt", "wav", "predictions.npz", "metrics.json")
    )
    models = exp / "duration" / "model.pt", exp / "acoustic" / "model.pt"

    def generate(staged: Staged) -> None:
        from speechkit.tts.evaluate import generate

        outputs = {"voice": staged(voice), "wav": staged(wav), "predictions": staged(predictions)}
        generate(paths, statistics, models, config.synthesis.postfilter, config.jobs or cores(), **outputs)

    def score(staged: Staged) -> None:
        from speechkit.tts.evaluate import score

        score(paths, predictions, staged(metrics))

    return [
        Step(
            "generate",
            6,
            exp,
            generate,
            [voice, wav, predictions],
            features | {f"{path.parent.name} model": Input(path) for path in models},
            config.synthesis.settings("synthesis") | _feature_settings(config),
            check=_need_world,
        ),
        Step(
            "score",
            7,
            exp,
            score,
            [metrics],
            features | {predictions.name: Input(predictions)},
            _feature_settings(config),
            result=lambda: _table(metrics),
        ),
    ]


def _table(metrics: Path) -> str:
    try:
        rows = [["", *MEASURES.values()]] + [
            [name, *("-" if scores[key] is None else f"{scores[key]:.3f}" for key in MEASURES)]
            for name, scores in json.loads(metrics.read_bytes()).items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SpeechkitError(f"{metrics} holds no voice scores; run `score` with --force") from None
    return "\n".join(f"{row[0]:<5}" + "".join(f"{cell:>12}" for cell in row[1:]) for row in rows)
