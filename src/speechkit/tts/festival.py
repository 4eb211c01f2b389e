"""English text to full-context labels, through Festival's front end."""

import re
import shutil
import subprocess
import tempfile
import unicodedata
from collections.abc import Collection
from pathlib import Path

from speechkit.errors import SpeechkitError
from speechkit.files import read_lines
from speechkit.tts.labels import Labels

MAX_CHARACTERS = 20_000
MAX_WORD = 100
INSTALL = "install festival and its voice cmu_us_slt_arctic_hts (on Debian: festvox-us-slt-hts)"

# The text never enters this program: Festival reads it from a file and cuts it into sentences.
_PROGRAM = """
(voice_cmu_us_slt_arctic_hts)
(set! out (fopen "labels.txt" "w"))
(set! tts_hooks (list (lambda (utt)
  (mapcar (lambda (module) (module utt))
          (list Token_POS Token POS Phrasify Word Pauses Intonation PostLex Duration))
  (mapcar (lambda (segment) (hts_feats_output out segment)) (utt.relation.items utt 'Segment))
  (format out "end\\n")
  utt)))
(tts_file "text.txt" nil)
(fclose out)
"""
_CONTEXT = re.compile(r"([^^]+)\^([^-]+)-([^+]+)\+([^=]+)=([^@]+)(@.*/B:.*/J:\d+\+\d+-\d+)")
_PLAIN = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "—": ", ", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o"}
)
_NEAREST = {
    **{"ax": "ah", "axr": "er", "dx": "t", "el": "l", "em": "m", "en": "n", "hv": "hh", "nx": "n"},
    **{"zh": "sh", "pau": "sil"},
}


def english_phones(contexts: Collection[str]) -> list[str]:
    """The phones in a corpus, or none if its labels are not laid out like Festival's."""
    matches = [_CONTEXT.fullmatch(context) for context in contexts]
    return sorted({match[3] for match in matches if match}) if all(matches) else []


def text_to_labels(text: str, phones: Collection[str]) -> list[Labels]:
    """Untimed labels for each sentence, in the names of `phones`."""
    if not phones:
        raise SpeechkitError("this voice was not trained on Festival's English labels; give it a label file")
    text = _ascii(text)
    if not shutil.which("festival"):
        raise SpeechkitError(f"speaking text needs Festival: {INSTALL}, or give a label file")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text.txt").write_text(text + "\n", encoding="ascii")
        Path(folder, "program.scm").write_text(_PROGRAM, encoding="ascii")
        run = subprocess.run(
            ["festival", "-b", "program.scm"], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        )
        if run.returncode or b"SIOD ERROR" in run.stderr:
            said = " ".join(run.stderr.decode(errors="replace").split())[:200]
            raise SpeechkitError(f"Festival failed ({said}); if its voice is missing, {INSTALL}")
        lines = " ".join(line.split()[-1] for _, line in read_lines(Path(folder, "labels.txt")))
    sentences = [contexts for sentence in f" {lines}".split(" end") if len(contexts := sentence.split()) > 2]
    if not sentences:
        raise SpeechkitError("the text has no words to speak")
    return [Labels(_adapt(contexts, phones), source="the text") for contexts in sentences]


def _ascii(text: str) -> str:
    """Drop accents and plain the punctuation. Festival would pass over other characters in silence."""
    if len(text) > MAX_CHARACTERS or any(len(word) > MAX_WORD for word in text.split()):
        raise SpeechkitError(f"the limits are {MAX_CHARACTERS:,} characters of text and {MAX_WORD} in a word")
    text = re.sub(r"£(\d[\d,]*)", r"\1 pounds", text)
    letters = unicodedata.normalize("NFKD", text).translate(_PLAIN)
    text = "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf"))
    text = re.sub(r"[^\S\n]", " ", text)
    if other := re.search(r"[^ -~\n]", text):
        raise SpeechkitError(f"Festival reads English only and cannot say {other[0]!r}; spell it out")
    return text


def _adapt(contexts: list[str], phones: Collection[str]) -> list[str]:
    """Rename the phones. Merlin's labels call the outer pauses sil, and count content words from 1."""
    fields = [match.groups() for context in contexts if (match := _CONTEXT.fullmatch(context))]
    names = [name if name in phones else _NEAREST.get(name, name) for _, _, name, *_ in fields]
    rests = [rest for *_, rest in fields]
    if "sil" in phones:
        names[0] = names[-1] = "sil"
        rests = [re.sub(r"&(\d+)\+", lambda count: f"&{int(count[1]) + 1}+", rest) for rest in rests]
    if unknown := sorted(set(names) - set(phones)):
        raise SpeechkitError(f"the text needs phones that this voice has not learnt: {', '.join(unknown)}")
    padded = ["x", "x", *names, "x", "x"]
    return ["{}^{}-{}+{}={}".format(*padded[i : i + 5]) + rest for i, rest in enumerate(rests)]
