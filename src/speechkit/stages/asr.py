"""The recognition pipeline."""

import json
import logging
from pathlib import Path
from typing import Any

from speechkit.config.adapt import adapted, choose, explicit
from speechkit.config.asr import AsrConfig
from speechkit.data.fingerprints import list_fingerprint
from speechkit.files import write_text
from speechkit.pipeline.step import Input, Staged, Step
from speechkit.stages import corpus, decoding, deploy
from speechkit.stages.training import CHECKPOINTS, epochs_input

log = logging.getLogger(__name__)


def steps(config: AsrConfig, work: Path) -> list[Step]:
    trained = _train(config, work), _average(config, work / "exp" / config.name)
    return [*corpus.steps(config, work), *trained, *decoding.steps(config, work), *deploy.steps(config, work)]


def _train(config: AsrConfig, work: Path) -> Step:
    home, data = work / "exp" / config.name, work / "data"
    units, pieces, cmvn = data / "dict/lang_char.txt", data / "dict/bpe.model", data / "train/global_cmvn"
    lists = data / "train/data.list", data / "dev/data.list"

    def action(staged: Staged) -> None:
        from speechkit.asr.train.run import recognition_task
        from speechkit.data.tokens import Tokenizer
        from speechkit.training.hardware import choose_device
        from speechkit.training.loop import train
        from speechkit.training.ranks import rank

        tokenizer = Tokenizer.read(units, pieces, config.tokens.type, config.text)
        chosen = _adapt(config, cmvn, home) if config.train.adapt else config
        task = recognition_task(chosen, tokenizer, cmvn, lists, work, home)
        history = train(
            task, chosen.train, home, config.seed, choose_device(config.device), config.average.num
        )
        if rank() == 0:
            write_text(staged(home / "epochs.json"), json.dumps({"version": 1, "epochs": history}, indent=1))

    def check() -> None:
        if config.train.init and config.train.init.exists():
            from speechkit.asr.model.file import Model
            from speechkit.asr.train.start import freeze

            freeze(Model.load(config.train.init), config.train.freeze)

    inputs = {"train list": Input(lists[0], list_fingerprint), "dev list": Input(lists[1], list_fingerprint)}
    inputs |= {"units": Input(units), "global_cmvn": Input(cmvn)}
    if config.tokens.type != "char":
        inputs["bpe.model"] = Input(pieces)
    if config.train.init:
        inputs["train.init"] = Input(config.train.init)
    settings: dict[str, Any] = {"seed": config.seed}
    for name in ("model", "loss", "augment", "train"):
        settings |= getattr(config, name).settings(name, without=("init",))
    if config.train.adapt:
        given = dict(explicit(config))
        settings = {
            key: value if key in given or key == "seed" else "auto" for key, value in settings.items()
        }
    for name in ("text", "features", "tokens"):
        settings |= getattr(config, name).settings(name)
    return Step(
        "train",
        4,
        home,
        action,
        [home / "epochs.json"],
        inputs,
        settings,
        checkpoints=CHECKPOINTS,
        growable=["train.max_epoch"],
        distributed=True,
        check=check,
    )


def _adapt(config: AsrConfig, cmvn: Path, home: Path) -> AsrConfig:
    """A resumed training keeps the choices that it started with, whatever a later release would choose."""
    from speechkit.data.cmvn import read_stats
    from speechkit.progress import clock
    from speechkit.training.ranks import rank, share

    path, chosen = home / "adapted.json", None
    if rank() == 0:
        seconds = read_stats(cmvn).frames * config.features.frame_shift / 1000
        if not (path.exists() and any(any(home.glob(pattern)) for pattern in CHECKPOINTS)):
            write_text(path, json.dumps({"version": 1, **choose(seconds, bool(config.train.init))}, indent=1))
        chosen = json.loads(path.read_bytes())
        train = adapted(config, chosen).train
        log.info(
            "for %s of audio: preset %s, %d epochs, %d warm-up steps (all choices: %s)",
            *(clock(seconds), chosen["base"], train.max_epoch, train.warmup_steps, path),
        )
    return adapted(config, share(chosen))


def _average(config: AsrConfig, home: Path) -> Step:
    average, final = config.average, home / "final.pt"

    def action(staged: Staged) -> None:
        from speechkit.asr.model.file import Model
        from speechkit.training import checkpoints

        if average.checkpoint:
            Model.load(average.checkpoint).save(staged(final))
        else:
            count, pick = (average.num, average.pick) if average.enabled else (1, "last")
            checkpoints.save(checkpoints.average(home, count, pick), staged(final))

    given = average.checkpoint
    inputs = {"average.checkpoint": Input(given)} if given else {"checkpoints": epochs_input(home)}
    return Step(
        "average", 5, home, action, [final], inputs, average.settings("average", without=("checkpoint",))
    )
