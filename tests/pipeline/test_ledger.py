"""Each row of the ledger's table, on a toy pipeline: source -> upper -> fit -> report."""

import json
import os
import shutil
from dataclasses import replace

import pytest

from speechkit.errors import SpeechkitError
from speechkit.files import lock
from speechkit.pipeline import runner as runner_module
from speechkit.pipeline.runner import Runner
from speechkit.pipeline.step import Input, Step


class Toy:
    def __init__(self, root):
        self.root, self.ran = root, []
        self.suffix, self.epochs, self.rate, self.fail = "!", 2, 1, None
        (root / "source").write_text("abc")

    def steps(self):
        root, exp = self.root, self.root / "exp"

        def step(name, stage, home, write, outputs, inputs, **more):
            def action(staged):
                self.ran.append(name)
                write(staged)
                if self.fail == name:
                    raise KeyboardInterrupt

            return Step(name, stage, home, action, outputs, inputs, **more)

        def upper(staged):
            text = (root / "source").read_text()
            staged(root / "upper").write_text(text.upper() + self.suffix)
            staged(root / "parts").mkdir()
            (staged(root / "parts") / "one").write_text(text.upper())

        def fit(staged):
            for epoch in range(self.epochs):
                if not (path := exp / f"epoch_{epoch}").exists():
                    path.write_text(f"{(root / 'upper').read_text()} {self.rate} {len(self.ran)}")
            staged(exp / "fit").write_text(str(self.epochs))

        def report(staged):
            staged(root / "report").write_text((root / "upper").read_text() * 2)

        text = {"upper": Input(root / "upper")}
        outputs, source = [root / "upper", root / "parts"], {"source": Input(root / "source")}
        training = {"checkpoints": ["epoch_*"], "growable": ["epochs"]}
        settings = {"epochs": self.epochs, "rate": self.rate}
        return [
            step("upper", 0, root, upper, outputs, source, settings={"suffix": self.suffix}),
            step("fit", 1, exp, fit, [exp / "fit"], text, settings=settings, **training),
            step("report", 2, root, report, [root / "report"], text, settings={"suffix": self.suffix}),
        ]

    def run(self, *names, force=False):
        before, steps = len(self.ran), self.steps()
        selected = [step for step in steps if step.name in (names or ("upper", "fit", "report"))]
        runner = Runner(steps, force)
        runner.check(selected)
        for step in selected:
            runner.execute(step)
        return self.ran[before:]

    def verdict(self, name):
        steps = self.steps()
        return Runner(steps).verdict(next(step for step in steps if step.name == name))

    def aside(self, name):
        return [path.read_text() for path in self.root.rglob(f"aside-*/{name}")]


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "work").mkdir()
    return Toy(tmp_path / "work")


def test_everything_matches(toy):
    assert toy.run() == ["upper", "fit", "report"]
    os.utime(toy.root / "source", (0, 0))
    assert toy.run() == []


def test_missing_output_is_remade_and_an_equal_rerun_leaves_later_steps_done(toy):
    toy.run()
    (toy.root / "upper").unlink()
    assert toy.verdict("upper").reason == "upper missing"
    assert toy.run() == ["upper"]


def test_interrupted_step_publishes_nothing_and_resumes(toy):
    toy.fail = "fit"
    with pytest.raises(KeyboardInterrupt):
        toy.run()
    first = (toy.root / "exp/epoch_0").read_text()
    assert not (toy.root / "exp/fit").exists()
    toy.fail = None
    assert toy.run() == ["fit", "report"]
    assert (toy.root / "exp/epoch_0").read_text() == first


def test_changed_setting_and_input_are_named(toy):
    toy.run("upper", "report")
    toy.suffix = "?"
    assert toy.verdict("upper").reason == 'suffix changed from "!" to "?"'
    assert toy.run("upper", "report") == ["upper", "report"]
    (toy.root / "source").write_text("xyz")
    assert toy.verdict("upper").reason == "source changed"
    toy.run("upper", "report")
    assert (toy.root / "report").read_text() == "XYZ?XYZ?"
    assert not list(toy.root.glob("aside-*"))


def test_training_with_checkpoints_stops_before_any_stage_and_force_keeps_them(toy):
    toy.run()
    old = (toy.root / "exp/epoch_0").read_text()
    toy.rate, toy.suffix, toy.ran = 5, "?", []
    with pytest.raises(SpeechkitError, match=r"rate changed from 1 to 5.*name=NEW.*--force"):
        toy.run()
    assert toy.ran == []
    toy.run(force=True)
    assert toy.aside("epoch_0") == [old]
    assert (toy.root / "exp/epoch_0").read_text().startswith("ABC? 5")


def test_training_stops_when_its_input_changes(toy):
    toy.run()
    (toy.root / "source").write_text("xyz")
    with pytest.raises(SpeechkitError, match="upper changed"):
        toy.run()


def test_raising_the_epochs_continues_but_lowering_stops(toy):
    toy.run()
    first = (toy.root / "exp/epoch_0").read_text()
    toy.epochs = 3
    assert toy.run() == ["fit"]
    assert (toy.root / "exp/epoch_0").read_text() == first
    toy.epochs = 1
    assert toy.verdict("fit").state == "blocked"


def test_hand_edit_is_kept_and_seen_by_later_steps(toy):
    toy.run("upper", "report")
    (toy.root / "upper").write_text("mine")
    assert toy.verdict("upper").state == "edited"
    assert toy.run("upper", "report") == ["report"]
    assert (toy.root / "report").read_text() == "minemine"


def test_hand_edit_survives_an_equal_rerun_and_is_set_aside_by_another(toy):
    toy.run("upper")
    (toy.root / "upper").write_text("mine")
    (toy.root / "source").write_text("ABC")
    assert toy.run("upper") == ["upper"]
    assert (toy.root / "upper").read_text() == "mine"
    toy.suffix = "?"
    toy.run("upper")
    assert ((toy.root / "upper").read_text(), toy.aside("upper")) == ("ABC?", ["mine"])


def test_foreign_outputs_are_used_until_forced(toy):
    (toy.root / "upper").write_text("theirs")
    assert toy.run("upper", "report") == ["report"]
    assert (toy.root / "report").read_text() == "theirstheirs"
    toy.run("upper", force=True)
    toy.run("upper", force=True)
    assert ((toy.root / "upper").read_text(), toy.aside("upper")) == ("ABC!", ["theirs"])


def test_missing_or_stale_input_names_its_stage_and_runs_nothing_else(toy):
    with pytest.raises(SpeechkitError, match=r"does not exist; stage 0 \(upper\) makes it"):
        toy.run("report")
    assert toy.ran == []
    toy.run("upper")
    toy.suffix = "?"
    with pytest.raises(SpeechkitError, match=r"out of date: suffix changed.*stage 0"):
        toy.run("report")


def test_a_later_steps_check_runs_before_the_first_step(toy):
    def refuse():
        raise SpeechkitError("needs an extra")

    steps = toy.steps()
    steps[2] = replace(steps[2], check=refuse)
    with pytest.raises(SpeechkitError, match="needs an extra"):
        Runner(steps).check(steps)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_crash_while_publishing_is_not_taken_for_a_hand_edit(toy, monkeypatch, renames):
    toy.run("upper")
    (toy.root / "source").write_text("wxyz")
    real, done = runner_module.publish, []

    def crash(*paths):
        if len(done) < renames:
            done.append(real(*paths))
        if len(done) == renames:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner_module, "publish", crash)
        toy.run("upper")
    assert (toy.verdict("upper").state, toy.verdict("upper").not_ours) == ("run", ())
    toy.run("upper")
    assert (toy.root / "parts/one").read_text() == "WXYZ"
    assert not list(toy.root.glob("aside-*"))


def test_second_run_fails_at_once_naming_the_holder(toy):
    with lock(toy.steps()[0].lock, "it"), pytest.raises(SpeechkitError, match=f"process {os.getpid()}"):
        toy.run("upper")
    assert toy.run("upper") == ["upper"]


def test_outputs_cannot_be_remade_under_a_step_that_reads_them(toy):
    toy.run("upper")
    steps = toy.steps()
    reader = replace(steps[2], action=lambda staged: toy.run("upper", force=True))
    with pytest.raises(SpeechkitError, match="in use"):
        Runner(steps).execute(reader)


def test_moved_folder_is_still_done(toy, tmp_path):
    toy.run()
    toy.root = shutil.move(toy.root, tmp_path / "moved")
    assert toy.run() == []


def test_record_of_a_later_format_is_refused(toy):
    toy.run("upper")
    path = toy.steps()[0].record
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(SpeechkitError, match="format version 2"):
        toy.run("upper")
