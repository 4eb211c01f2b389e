"""The loop on a toy regression: resume, damage, pruning, averaging and divergence."""

import json
import math
import os
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from speechkit.config.train import LoopConfig
from speechkit.errors import SpeechkitError
from speechkit.training import checkpoints
from speechkit.training.feed import deal
from speechkit.training.launch import Launch
from speechkit.training.loop import train
from speechkit.training.task import Planned


class Toy:
    heads, epoch_weight = (), 40.0

    def __init__(self, hook=lambda calls: 1.0):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.3), nn.Linear(16, 16))
        self.header, self.data, self.hook, self.seen = {"note": "toy"}, torch.randn(40, 16), hook, []

    def plan(self, epoch):
        order = torch.randperm(40, generator=torch.Generator().manual_seed(epoch))
        return (Planned(rows, len(rows), 1.0) for rows in order.split(6))

    def plan_dev(self):
        return self.plan(0)

    def load(self, rows):
        return {"rows": rows}

    def losses(self, batch):
        x, factor = self.data[batch["rows"]], 1.0
        if self.model.training:
            self.seen.append(batch["rows"].tolist())
            factor = self.hook(len(self.seen))
        return {"loss": (self.model(x) - x).square().sum() * factor}


def fit(folder, task=None, keep=1, **settings):
    task = task or Toy()
    defaults = {"max_epoch": 4, "optimizer": "muon", "warmup_steps": 3, "lr": 0.02, "accum_grad": 2}
    task.history = train(task, LoopConfig(**defaults | settings), folder, 0, torch.device("cpu"), keep)
    return task


def assert_same(a, b):
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=0, atol=0)
    assert a.history == b.history


def test_two_plus_two_epochs_equal_four(tmp_path):
    fit(tmp_path / "a", max_epoch=2)
    whole = fit(tmp_path / "b")
    assert_same(fit(tmp_path / "a"), whole)
    assert whole.history[-1]["loss"] < whole.history[0]["loss"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_mid_epoch_and_the_skip_happens_once(tmp_path, stop):
    first = Toy(lambda calls: (calls == 10 and os.kill(os.getpid(), stop)) or 1.0)
    with pytest.raises(SpeechkitError, match=r"resumes from .*step_1_4.pt"):
        fit(tmp_path / "a", first)
    second, whole = fit(tmp_path / "a"), fit(tmp_path / "b")
    assert first.seen + second.seen == whole.seen
    assert_same(second, whole)


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damaged_newest_checkpoint_falls_back_and_curves_do_not_repeat(tmp_path, caplog, damage):
    whole = fit(tmp_path)
    content = (tmp_path / "epoch_4.pt").read_bytes()
    weight = whole.model[0].weight.detach().numpy().tobytes()
    (tmp_path / "epoch_4.pt").write_bytes(
        content[:999] if damage == "cut" else content.replace(weight, weight[::-1])
    )
    again = fit(tmp_path)
    assert "epoch_4.pt is damaged" in caplog.text
    assert len(again.seen) == 7
    assert_same(again, whole)
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in rows if row["split"] == "dev"] == [1, 2, 3, 4]
    curve = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("dev/loss")
    assert [point.value for point in curve] == pytest.approx([row["loss"] for row in whole.history])


def test_disk_use_is_bounded_and_averaging_has_what_it_needs(tmp_path):
    task = fit(
        tmp_path,
        Toy(lambda calls: 1 if calls <= 28 else -1),
        keep=3,
        max_epoch=14,
        keep_epochs=1,
        checkpoint_minutes=1e-9,
    )
    best = sorted(row["epoch"] for row in sorted(task.history, key=lambda row: row["loss"])[:3])
    assert max(best) < 12
    files = {place: checkpoints.load(path) for place, path in checkpoints.listed(tmp_path).items()}
    assert sorted(epoch for epoch, batch in files if not batch) == [*best, 12, 13, 14]
    assert sum("training" in content for content in files.values()) == 2
    averaged = checkpoints.average(tmp_path, 3, "best")
    assert (averaged["averaged"], averaged["note"]) == (best, "toy")
    mean = torch.stack([files[epoch, 0]["weights"]["0.weight"] for epoch in best]).mean(0)
    torch.testing.assert_close(averaged["weights"]["0.weight"], mean)
    assert checkpoints.average(tmp_path, 2, "last")["averaged"] == [13, 14]
    assert len(checkpoints.average(tmp_path, 10, "best")["averaged"]) == 6


def test_averaging_copies_with_tied_weights_gives_the_input(tmp_path):
    tied = torch.randn(5)
    weights = {"a": tied, "b": tied, "count": torch.tensor(3)}
    for epoch in (1, 2):
        history = [{"epoch": 1, "loss": 1.0}, {"epoch": 2, "loss": math.nan}]
        checkpoints.save({"weights": weights, "history": history}, tmp_path / f"epoch_{epoch}.pt")
    torch.testing.assert_close(checkpoints.average(tmp_path, 2, "best")["weights"], weights, rtol=0, atol=0)
    assert checkpoints.average(tmp_path, 1, "best")["averaged"] == [1]


def test_bad_steps_are_skipped_and_a_run_of_them_stops(tmp_path, caplog):
    task = fit(tmp_path / "a", Toy(lambda calls: math.nan if calls in (3, 12) else 1))
    assert "2 of 16 steps were not finite" in caplog.text
    assert math.isfinite(task.history[-1]["loss"])
    with pytest.raises(SpeechkitError, match=r"3 steps in a row.*Lower lr"):
        fit(tmp_path / "b", Toy(lambda calls: math.inf if calls > 7 else 1), max_bad_steps=3)
    assert checkpoints.newest(tmp_path / "b")[1]["weights"]["0.weight"].isfinite().all()


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weights": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(SpeechkitError, match="not a model file"):
        checkpoints.load(tmp_path / "trap.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("batches", "accumulate", "ranks"), [(1, 1, 2), (7, 8, 2), (33, 2, 3), (12, 1, 4)])
def test_ranks_get_equal_turns_and_share_out_every_batch(batches, accumulate, ranks):
    turns = [list(deal(range(batches), 0, accumulate, rank, ranks)) for rank in range(ranks)]
    assert len({len(own) for own in turns}) == 1
    assert sorted(batch for own in turns for turn in own for _, batch in turn.mine) == list(range(batches))


def test_launch_from_slurm_and_from_flags(monkeypatch):
    slurm = {"STEP_NUM_NODES": "3", "NODEID": "2", "STEP_NODELIST": "gpu[03-04,09],big", "JOB_ID": "123456"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    launch = Launch.of(LoopConfig())
    assert (launch.nodes, launch.node_rank, launch.host, launch.port) == (3, 2, "gpu03", 23456)
    launch = Launch.of(LoopConfig(nodes=2, node_rank=1, rendezvous="head:5000"))
    assert (launch.nodes, launch.node_rank, launch.host, launch.port) == (2, 1, "head", 5000)
    assert Launch.of(LoopConfig(nodes=1)).node_rank == 0
