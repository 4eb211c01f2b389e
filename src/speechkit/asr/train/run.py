"""Training a recogniser from the files of stages 1 to 3."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from speechkit.asr.model.file import Model
from speechkit.asr.train import start
from speechkit.asr.train.index import open_index
from speechkit.asr.train.task import RecognitionTask
from speechkit.config.asr import AsrConfig
from speechkit.data.tokens import Tokenizer
from speechkit.progress import clock
from speechkit.training.hardware import choose_device

log = logging.getLogger(__name__)


def recognition_task(
    config: AsrConfig, tokenizer: Tokenizer, cmvn: Path, lists: tuple[Path, Path], root: Path, folder: Path
) -> RecognitionTask:
    """The starting model and the train and dev `lists`, whose relative paths start at `root`."""
    torch.manual_seed(config.seed)
    if config.train.init:
        source = Model.load(config.train.init)
        units = tokenizer if config.train.new_units else start.extended(source.tokenizer, tokenizer.units)
        model = start.fine_tuned(source, units, config.loss)
    else:
        model = start.from_scratch(config, tokenizer, cmvn)
    start.freeze(model, config.train.freeze)
    train_set, dev_set = (open_index(path, root, model, config, folder) for path in lists)
    seconds = train_set.frames * model.features.frame_shift / 1000
    model = replace(
        model, mean_seconds=seconds / train_set.utterances, rescoring_ctc_weight=config.decode.ctc_weight
    )
    length = clock(seconds)
    log.info(
        "%d training utterances (%s), %d for validation", train_set.utterances, length, dev_set.utterances
    )
    return RecognitionTask(model, train_set, dev_set, config, choose_device(config.device))
