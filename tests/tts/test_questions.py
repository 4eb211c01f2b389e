import fnmatch
import random
import re

import pytest

from speechkit.errors import SpeechkitError
from speechkit.tts.questions import Questions


def ask(line, *contexts):
    questions = Questions([(1, line)])
    interpreted, compiled = (questions.answer(contexts)[:, 0].tolist() for _ in range(2))
    assert interpreted == compiled
    return compiled


def test_patterns_with_a_star_are_globs():
    rng = random.Random(0)
    patterns = ["".join(rng.choices("ab-é*?", k=rng.randint(1, 6))) for _ in range(400)]
    contexts = ["".join(rng.choices("ab-é", k=rng.randint(1, 9))) for _ in range(150)]
    questions = Questions((1, f'QS "q" {{{pattern}}}') for pattern in patterns)
    first, answers = questions.answer(contexts[:10]), questions.answer(contexts)  # interpreted, then compiled
    assert (first == answers[:10]).all()
    globs = [pattern if "*" in pattern else f"*{pattern}*" for pattern in patterns]
    assert answers.tolist() == [[fnmatch.fnmatchcase(text, glob) for glob in globs] for text in contexts]


def test_captures_agree_with_regular_expressions():
    rng = random.Random(1)
    contexts = ["".join(rng.choices("12/@+", k=12)) for _ in range(200)]
    for before in ("", "/", "@+", "/*@", "?@", "@*"):
        for after in ("/", "+@", "/*+", "*@"):
            pieces = (re.escape(part).replace(r"\*", ".*").replace(r"\?", ".") for part in (before, after))
            expression = re.compile(r"(?<!\d)(\d++)".join(pieces))
            expected = [int(found[1]) if (found := expression.search(text)) else -1 for text in contexts]
            assert ask(rf'CQS "n" {{*{before}(\d+){after}*}}', *contexts) == expected, (before, after)


def test_a_star_at_one_end_ties_the_other():
    assert ask('QS "q" {a^*}', "a^b-c", "ba^b-c") == [1, 0]
    assert ask('QS "q" {*-2}', "x-2", "x-21") == [1, 0]


def test_left_left_questions():
    assert ask('QS  "LL-a" {a^}', "a^b-c", "aa^b-c") == [1, 0]
    assert ask('QS "FULL-b" {^b-}', "a^b-c") == ask('QS "LL-b" {*^b-*}', "a^b-c") == [1]


@pytest.mark.parametrize("pattern", [r"-(\d+)", r"*-(\d+)", r"-(\d+)\$", r"*-([\d\.]+)"])
def test_the_last_field(pattern):
    assert ask(f'CQS "n" {{{pattern}}}', "a-3@b/K:2+11-41") == [41]


def test_signed_and_decimal_captures():
    assert ask(r'CQS "n" {A:([-\d]+)+}', "A:-12+", "A:3+", "A:xx+") == [-12, 3, -50]
    assert ask(r'CQS "n" {B:([\d\.]+)+}', "B:0.25+", "B:7+", "B:.+", "B:1.2.3+") == [0.25, 7, -1, -1]
    assert ask(r'CQS "n" {B:([-\d.]+)+}', "B:-0.5+") == [-0.5]


def test_a_file_as_people_save_it(tmp_path):
    path = tmp_path / "q.hed"
    text = (
        '\ufeff# a long comment\r\nCQS\t"n"\t{@(\\d+)_}\r\n\t\r\nQS "v" { *-a+*,\u00a0*-e\u0301+* , "*-i+*",}'
    )
    path.write_bytes(text.encode())
    questions = Questions.read(path)
    assert questions.names == ["v", "n"]
    assert questions.answer(["x-é+y@2_", "x-i+y", "x-o+y"]).tolist() == [[1, 2], [1, -1], [0, -1]]


@pytest.mark.parametrize(
    "line",
    [
        'QS "a" *-a+*',
        'QS "a" {}',
        'QS "a" {*-a+* *-b+*}',
        r'CQS "n" {@([A-Z]\d+)_}',
        r'QS "n" {@(\d+)_}',
        "TB 0",
    ],
)
def test_bad_lines_are_named(line):
    with pytest.raises(SpeechkitError, match=r"q\.hed:7: "):
        Questions([(7, line)], "q.hed")


def test_many_stars_do_not_backtrack():
    assert ask('QS "q" {' + "*a" * 60 + "*b*}", "a" * 500) == [0]
