"""Users' own text, brought into the letters that a model has."""

import unicodedata

from speechkit.data.text import normalize
from speechkit.data.tokens import SPACE, Tokenizer


class Alphabet:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.text = tokenizer.text
        special = tokenizer.blank, tokenizer.unk, tokenizer.sos, tokenizer.eos
        self.spellings = [
            "" if index in special else unit.replace(SPACE, " ") for index, unit in enumerate(tokenizer.units)
        ]
        self.letters = set("".join(self.spellings))

    def fit(self, text: str) -> str:
        """Normalise as in training; then change the case of letters, and drop marks, that the model lacks."""
        return " ".join("".join(map(self._fit, normalize(text, self.text))).split())

    def _fit(self, letter: str) -> str:
        for form in letter, letter.upper(), letter.lower(), unicodedata.normalize("NFKC", letter).upper():
            if self.letters.issuperset(form):
                return form
        if letter in "'’":
            return "'" * ("'" in self.letters)
        return " " if unicodedata.category(letter)[0] == "P" else letter

    def lacks(self, text: str) -> bool:
        return not self.letters.issuperset(text.replace(" ", ""))
