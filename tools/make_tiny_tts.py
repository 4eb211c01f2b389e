"""Remake recipes/tiny_tts/corpus: synthetic speech and labels from Festival's slt voice, with our questions.

Needs Debian's festival and festvox-us-slt-hts. Usage: python tools/make_tiny_tts.py
"""

import subprocess
import tempfile
from pathlib import Path

import soundfile

from speechkit.data.audio import read_audio
from speechkit.data.source import Audio

CORPUS = Path(__file__).resolve().parents[1] / "recipes" / "tiny_tts" / "corpus"
RATE = 16000
SENTENCES = """
Hello there, my friend.
The boy enjoys his new toy.
Measure the garage with a long rope.
She took a good look at the book.
How now, brown cow?
Three thin thieves ran north.
They gather by the old church.
A large jar of orange juice.
We sing a song every morning.
Please pass the fresh fish.
You should visit the zoo in June.
The quick fox jumps very high.
My father parked the car.
It was a pleasure to hear your voice.
Cold wind blew through the valley.
Bring five eggs and some cheese.
Who found the missing key?
The children laughed out loud.
Put the wooden spoon away.
A yellow bird sat on the roof.
Water boils in the copper pot.
I usually walk to work.
Thank you for the lovely gift.
The judge shook his head.
Rain fell softly all night.
Open the door, then sit down.
Her brother plays the violin.
Six ships sailed south.
Nothing moves on the frozen lake.
Count the coins on the table.
We bought a bag of sugar.
The young king was wise.
Turn left at the next bridge.
Each month brings a change.
Good people help each other.
That noise woke the baby.
Show me the way home.
The garden is full of bees.
His watch stopped at noon.
They found a box of old maps.
The teacher wrote a short note.
A small boat came to the shore.
Leave your shoes by the gate.
The moon rose over the hill.
""".strip().splitlines()
CLASSES = {
    "Vowel": "aa ae ah ao aw ax ay eh er ey ih iy ow oy uh uw",
    "Front": "ae eh ey ih iy y",
    "Rounded": "ao ow oy uh uw w",
    "Open": "aa ae ah aw ay",
    "Diphthong": "aw ay ey ow oy",
    "Stop": "b d g k p t ch jh",
    "Fricative": "dh f hh s sh th v z zh ch jh",
    "Nasal": "m n ng",
    "Approximant": "l r w y",
    "Voiceless": "ch f hh k p s sh t th",
    "Labial": "b f m p v w",
    "Alveolar": "d l n s t z",
    "Palatal": "ch jh sh zh y",
    "Velar": "g k ng",
}
NUMBERS = {
    "Phone_in_Syllable": r"@(\d+)_",
    "Phone_from_Syllable_End": r"_(\d+)/A:",
    "Stress": r"/B:(\d+)-",
    "Accent": r"-(\d+)-",
    "Syllable_from_Word_End": r"-(\d+)&",
    "Syllable_in_Phrase": r"&(\d+)-",
    "Syllable_from_Phrase_End": r"-(\d+)#",
    "Next_Stress": r"/C:(\d+)+",
}


def questions() -> str:
    phones = sorted({phone for members in CLASSES.values() for phone in members.split()})
    lines = []
    for place, frame in (("L", "*^{}-*"), ("C", "*-{}+*"), ("R", "*+{}=*")):
        groups = CLASSES | ({phone: phone for phone in phones} if place == "C" else {"Pause": "pau"})
        for name, members in groups.items():
            lines.append(f'QS "{place}-{name}" {{{",".join(map(frame.format, members.split()))}}}')
    lines.append('QS "Content_Word" {*/E:content+*}')
    lines += [f'CQS "{name}" {{{pattern}}}' for name, pattern in NUMBERS.items()]
    return "\n".join(lines) + "\n"


def main() -> None:
    program = ["(voice_cmu_us_slt_arctic_hts)"]
    for number, sentence in enumerate(SENTENCES, 1):
        program += [
            f'(set! utt (utt.synth (Utterance Text "{sentence}")))',
            f'(utt.save.wave utt "tiny_{number:02}.wav")',
            f'(hts_dump_feats utt hts_feats_list "tiny_{number:02}.lab")',
        ]
    for name in ("wav", "label_phone_align"):
        (CORPUS / name).mkdir(parents=True, exist_ok=True)
    (CORPUS / "questions.hed").write_text(questions())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.scm").write_text("\n".join(program))
        subprocess.run(["festival", "-b", "program.scm"], cwd=folder, check=True)
        for wav in Path(folder).glob("*.wav"):
            samples = read_audio(Audio(str(wav)), RATE)
            soundfile.write(CORPUS / "wav" / f"{wav.stem}.ogg", samples / 32768, RATE, compression_level=0.5)
            # Festival's times are single-precision seconds, a hair off the 5 ms grid.
            rows = [line.split() for line in wav.with_suffix(".lab").read_text().splitlines()]
            text = "".join(f"{round(int(a), -3)} {round(int(b), -3)} {context}\n" for a, b, context in rows)
            (CORPUS / "label_phone_align" / f"{wav.stem}.lab").write_text(text)


if __name__ == "__main__":
    main()
