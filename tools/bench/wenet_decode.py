"""Decode with WeNet on request, for the benchmark and the tests. Run it with a Python that imports WeNet.

Each line of standard input is a JSON request, answered by one line:

    {"folder": DIR, "wavs": [...], "mode": MODE, "batch": N}  ->  {"units": [[...], ...]}

DIR holds train.yaml. If it has no final.pt, one with random weights is written. With "dump": FILE, the
first file's encoder output and CTC log-probabilities are saved there.
"""

import argparse
import functools
import json
import sys
from pathlib import Path

import numpy as np
import soundfile
import torch
import yaml
from torchaudio.compliance import kaldi
from wenet.utils.init_model import init_model


@functools.cache
def load(folder):
    config, checkpoint = yaml.safe_load((folder / "train.yaml").read_text()), folder / "final.pt"
    config["cmvn_conf"]["cmvn_file"] = str(folder / "global_cmvn")
    torch.manual_seed(0)
    model, _ = init_model(argparse.Namespace(jit=False), config)
    if not checkpoint.exists():
        for name, tensor in model.state_dict().items():
            if "norm" in name and tensor.is_floating_point():  # or swapping two norms would change nothing
                tensor += 0.2 * torch.rand_like(tensor)
        torch.save(model.state_dict(), checkpoint)
    model.load_state_dict(torch.load(checkpoint, weights_only=True))
    return model.eval(), config["model_conf"].get("reverse_weight", 0) and 0.5


def features(paths):
    waves = (torch.from_numpy(soundfile.read(path, dtype="float32")[0]) * 32768 for path in paths)
    rows = [kaldi.fbank(wave[None], num_mel_bins=80, energy_floor=0.0) for wave in waves]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])


@torch.no_grad()
def answer(folder, wavs, mode, batch, dump=None, chunk=-1):
    model, reverse_weight = load(Path(folder))
    settings = {"ctc_weight": 0.3, "reverse_weight": reverse_weight}
    settings |= {"decoding_chunk_size": chunk, "simulate_streaming": chunk > 0}
    units = []
    for first in range(0, len(wavs), batch):
        found = model.decode([mode], *features(wavs[first : first + batch]), 10, **settings)
        units += [list(result.tokens) for result in found[mode]]
    if dump:
        frames, _ = model.encoder(*features(wavs[:1]), -1)
        np.savez(dump, frames=frames, log_probs=model.ctc.log_softmax(frames))
    return {"units": units}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), flush=True)
