"""Have whisper-base transcribe a voice trained by the slt_arctic recipe.

Usage: python tools/check_tts_intelligibility.py WORK_DIR CORPUS [--name slt_arctic]
Needs Festival, and: pip install transformers jiwer
"""

import argparse
import re
from pathlib import Path

import jiwer
import soundfile
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from speechkit import Voice

MODEL = "openai/whisper-base"
NEW_SENTENCES = [
    "The library closes early on winter evenings.",
    "Please leave the parcel with my neighbor if nobody is home.",
    "A gentle breeze carried the smell of fresh bread down the street.",
    "Scientists discovered a new kind of frog in the rain forest.",
    "Would you like some coffee before we start the meeting?",
    "The train to Boston was delayed because of heavy snow.",
    "She painted the kitchen yellow, and then changed her mind.",
    "Computers can learn to speak from a single hour of recordings.",
    "My brother forgot his umbrella at the restaurant yesterday.",
    "Turn right after the bridge and follow the river to the village.",
]


def words(text):
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--name", default="slt_arctic")
    arguments = parser.parse_args()
    processor, model = (
        WhisperProcessor.from_pretrained(MODEL),
        WhisperForConditionalGeneration.from_pretrained(MODEL),
    )

    @torch.inference_mode()
    def transcribe(clips):
        for first in range(0, len(clips), 11):
            inputs = processor(clips[first : first + 11], sampling_rate=16000, return_tensors="pt")
            tokens = model.generate(
                inputs.input_features, language="en", task="transcribe", max_new_tokens=60
            )
            yield from map(words, processor.batch_decode(tokens, skip_special_tokens=True))

    def report(title, references, clips):
        heard = list(transcribe(clips))
        for reference, hypothesis in zip(references, heard, strict=True):
            if reference != hypothesis:
                print(f"  {reference}\n> {hypothesis}")
        count = sum(len(reference.split()) for reference in references)
        print(f"{title}: {100 * jiwer.wer(references, heard):.1f}% WER over {count} words", flush=True)

    exp, keys = (
        arguments.work / "exp" / arguments.name,
        (arguments.work / "data/tts/test.list").read_text().split(),
    )
    voice = Voice.load(exp / "voice.pt")
    report("New sentences", list(map(words, NEW_SENTENCES)), list(map(voice.speak, NEW_SENTENCES)))
    recorded, spoken = (
        [soundfile.read(folder / "wav" / f"{key}.wav")[0] for key in keys]
        for folder in (arguments.corpus, exp)
    )
    report("Test sentences", list(transcribe(recorded)), spoken)


if __name__ == "__main__":
    main()
