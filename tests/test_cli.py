"""The pipeline through the installed command."""

import json
import os
import re
import shlex
import shutil

import pytest

MODES = ["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"]


def ran(process):
    return re.findall(r"\((\S+)\): running", process.stderr)


@pytest.fixture
def moved(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "moved 目录")


def run(speechkit, work, *more, **options):
    return speechkit("run", "-c", "tiny", "--stop_stage", 5, "--work-dir", work, *more, **options)


def test_tiny_is_learnt_and_a_second_run_does_nothing_even_elsewhere(speechkit, moved):
    process = run(speechkit, moved, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert ran(process) == []
    assert not re.search(r"\| +(torch|numpy|numba)$", process.stderr, re.MULTILINE)
    rates = {
        line.split()[0]: float(line.split()[1])
        for line in process.stdout.splitlines()
        if line.split()[0] in MODES
    }
    assert list(rates) == MODES and min(rates.values()) < 10
    rows = json.loads(speechkit("status", "--json", cwd=moved).stdout)
    assert {row["state"] for row in rows if 0 <= row["stage"] <= 5} == {"done"}
    assert "validation loss" in (moved / "exp/tiny/log/train.log").read_text()


def test_dry_run_commands_leave_nothing_to_do(speechkit, tmp_path):
    work, setting = (
        tmp_path / "a $b",
        ("--set", "train.max_epoch=1", "--decode_modes", "attention ctc_greedy_search"),
    )
    commands = [shlex.split(line) for line in run(speechkit, work, *setting, "--dry-run").stdout.splitlines()]
    assert not work.exists()
    assert [command[1] for command in commands] == [
        "prepare",
        "cmvn",
        "dict",
        "list",
        "train",
        "average",
        "decode",
        "score",
    ]
    for command in commands:
        assert ran(speechkit(*command[1:])) == [command[1]]
    assert ran(run(speechkit, work, *setting)) == []
    assert run(speechkit, work, *setting, "--dry-run").stdout == ""


def test_more_epochs_continue_and_other_changes_stop(speechkit, moved):
    refusal = run(speechkit, moved, "--set", "features.num_mel_bins=40", status=1)
    assert ran(refusal) == [] and "features.num_mel_bins changed from 80 to 40" in refusal.stderr
    stale = speechkit(
        "train", "--set", "features.num_mel_bins=40", "--set", "name=other", cwd=moved, status=1
    )
    assert "out of date" in stale.stderr and "stage 1" in stale.stderr
    last = json.loads((moved / "exp/tiny/epochs.json").read_text())["epochs"][-1]["epoch"]
    process = run(speechkit, moved, "--set", f"train.max_epoch={last + 1}")
    assert ran(process)[:3] == ["train", "average", "decode"] and f"epoch_{last}.pt" in process.stderr


def test_two_experiments_share_the_data(speechkit, moved):
    assert ran(run(speechkit, moved, "--dir", "exp/other", "--set", "train.max_epoch=1"))[0] == "train"
    assert ran(run(speechkit, moved)) == []


def test_hand_edited_text_is_kept_and_scored(speechkit, moved):
    text = moved / "data/test/text"
    edited = text.read_text().replace("\n", " EXTRA\n", 1)
    text.write_text(edited)
    process = run(speechkit, moved)
    assert "edited by hand" in process.stderr and "train" not in ran(process)
    assert text.read_text() == edited and "EXTRA" in (moved / "exp/tiny/attention/wer").read_text()


def test_an_edit_that_a_stage_outside_the_range_has_not_passed_on_is_not_ignored(speechkit, moved):
    text = moved / "data/train/text"
    text.write_text(text.read_text().partition("\n")[2])
    assert "data/train/text changed since" in speechkit("train", cwd=moved).stderr
    refusal = speechkit("train", "--set", "name=new", cwd=moved, status=1)
    assert "data/train/text changed since. Run stage 3 (list) first" in refusal.stderr


def test_a_model_is_not_scored_on_what_it_was_trained_on(speechkit, moved):
    for name in "wav.scp", "text":
        first, rest = (moved / "data/train" / name).read_text().split("\n", 1)
        (moved / "data/train" / name).write_text(rest)
        with open(moved / "data/test" / name, "a") as file:
            print(first, file=file)
    speechkit("list", cwd=moved)
    refusal = speechkit("run", "--stage", 5, "--stop-stage", 5, cwd=moved, status=1)
    assert f"now in test ({first.split()[0]})" in refusal.stderr


def test_a_given_checkpoint_or_the_last_epoch_replaces_the_average(speechkit, moved):
    import torch

    last = json.loads((moved / "exp/tiny/epochs.json").read_text())["epochs"][-1]["epoch"]
    for setting, epoch in (
        ("average.enabled=false", last),
        (f"average.checkpoint=exp/tiny/epoch_{last - 1}.pt", last - 1),
    ):
        speechkit("average", "--set", setting, cwd=moved)
        final, source = (
            torch.load(moved / "exp/tiny" / name)["weights"] for name in ("final.pt", f"epoch_{epoch}.pt")
        )
        torch.testing.assert_close(final, source, rtol=0, atol=0)


def test_init_is_picked_up_and_never_overwritten(speechkit, tmp_path):
    assert speechkit("status", cwd=tmp_path).stderr.startswith("recipe tiny")
    speechkit("init", "an4", cwd=tmp_path)
    assert speechkit("status", cwd=tmp_path).stderr.startswith("recipe speechkit.yaml, experiment an4")
    assert "exists" in speechkit("init", "tiny", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run --set train.max_epochs=3", 2, "did you mean train.max_epoch?"),
        ("run --set decode.beam=wide", 2, "decode.beam"),
        ("run --stage 4 --stop-stage 2", 2, "not a range"),
        ("run --stage 9", 2, "not a range"),
        ("run -c nothing.yaml", 2, "neither a YAML file"),
        ("run --set device=cuda:99", 2, "GPU 99"),
        ("run --num_nodes 2", 2, "train.rendezvous"),
        ("run --stage 4 --stop-stage 4", 1, "stage 3 (list) makes it"),
        ("run --stop-stage 5 --checkpoint nothing.pt", 1, "nothing.pt"),
        ("generate", 2, "this recipe has no generate"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(speechkit, tmp_path, arguments, status, message):
    assert message in speechkit(*arguments.split(), cwd=tmp_path, status=status).stderr
    assert not list(tmp_path.iterdir())
