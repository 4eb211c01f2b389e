"""Stage 4 through the installed command: kills, ranks, machines and fine-tuning."""

import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import pytest
import torch


def options(work, *settings):
    return [
        "-c",
        "tiny",
        "--work-dir",
        str(work),
        *(word for s in ("device=cpu", *settings) for word in ("--set", s)),
    ]


@contextmanager
def started(*arguments, launcher=()):
    command = [sys.executable, *launcher, "-m", "speechkit", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(work, pattern, process):
    while not list(work.glob(f"exp/tiny/{pattern}")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def finish(process, status=0):
    errors = process.communicate(timeout=900)[1]
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors


def checkpoint(work, epoch):
    return torch.load(work / f"exp/tiny/epoch_{epoch}.pt", weights_only=True)


def children(pid):
    return [
        int(word)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for word in path.read_text().split()
    ]


def test_sigkill_mid_epoch_then_restart_gives_the_same_bits(speechkit, short_run):
    whole, broken = short_run("whole"), short_run("broken")
    settings = (
        "train.max_epoch=3",
        "train.batch_size=4",
        "augment.dither=1",
        "model.encoder.conv_norm=batch_norm",
    )
    speechkit("train", *options(whole, *settings))
    with started("train", *options(broken, *settings, "train.checkpoint_minutes=1e-9")) as process:
        wait_for(broken, "step_1_[3-9].pt", process)
    assert "resuming from" in speechkit("train", *options(broken, *settings)).stderr
    torch.testing.assert_close(
        checkpoint(broken, 3)["weights"], checkpoint(whole, 3)["weights"], rtol=0, atol=0
    )


def test_two_ranks_match_one_process_on_the_same_global_batch(speechkit, short_run):
    plain = [
        "train.max_epoch=1",
        "train.precision=fp32",
        "train.optimizer=adam",
        "train.grad_clip=1e9",
        "train.lr=1e-6",
    ]
    plain += [
        f"model.{part}.{key}=0" for part in ("encoder", "decoder") for key in ("dropout", "input_dropout")
    ]
    plain += [
        "model.encoder.dynamic_chunk=false",
        "augment={speed_perturb: false, time_masks: 0, frequency_masks: 0}",
    ]
    plain += ["augment={tempo: 0, gain_db: 0, frequency_warp: 0}"]
    one, two = short_run("one", 7), short_run("two", 7)
    speechkit("train", *options(one, *plain, "train.batch_size=7"))
    assert (
        "2 rank(s)" in speechkit("train", *options(two, *plain, "train.batch_size=5", "train.nproc=2")).stderr
    )
    a, b = checkpoint(one, 1), checkpoint(two, 1)
    assert a["training"]["position"]["step"] == b["training"]["position"]["step"] == 1
    # After one step, Adam's running mean is a tenth of the gradient.
    torch.testing.assert_close(
        b["training"]["optimizer"]["mean"], a["training"]["optimizer"]["mean"], rtol=1e-3, atol=1e-5
    )
    assert b["history"][0] == pytest.approx(a["history"][0], rel=1e-5)


@pytest.mark.parametrize("sizes", [[21], [2, 14, 5]])
def test_two_ranks_finish_on_uneven_wenet_shards(speechkit, short_run, sizes):
    work = short_run()
    rows = iter(map(json.loads, (work / "data/train/data.list").read_text().splitlines()))
    for number, size in enumerate(sizes):
        with tarfile.open(work / f"{number}.tar", "w") as shard:
            for _, row in zip(range(size), rows, strict=False):
                for suffix, content in ("txt", row["txt"].encode()), ("wav", Path(row["wav"]).read_bytes()):
                    member = tarfile.TarInfo(f"{row['key']}.{suffix}")
                    member.size = len(content)
                    shard.addfile(member, BytesIO(content))
    (work / "data/train/data.list").write_text("".join(f"{work}/{n}.tar\n" for n in range(len(sizes))))
    settings = "train.max_epoch=2", "train.nproc=2", "train.batch_size=1", "train.accum_grad=5"
    assert "21 training utterances" in speechkit("train", *options(work, *settings)).stderr
    rows = [json.loads(line) for line in (work / "exp/tiny/metrics.jsonl").read_text().splitlines()]
    assert [(row["step"], row["epoch"]) for row in rows if row["split"] == "train"] == [(3, 1.0), (6, 2.0)]

    last = work / f"{len(sizes) - 1}.tar"
    last.write_bytes(last.read_bytes()[: last.stat().st_size // 2])
    assert last.name in speechkit("train", "--force", *options(work, *settings), status=1).stderr


def test_two_machines_train_stop_and_resume_like_one(speechkit, short_run):
    work, whole = short_run(), short_run("whole")
    settings = "train.max_epoch=4", "train.batch_size=2"

    def machine(rank, port):
        flags = "--num_nodes", 2, "--node_rank", rank, "--rendezvous", f"127.0.0.1:{port}"
        return started("run", "--stage", 4, "--stop-stage", 4, *flags, *options(work, *settings))

    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    with machine(0, port := free_port()) as first, machine(1, port) as second:
        wait_for(work, "epoch_1.pt", first)
        second.terminate()
        assert "the same command resumes from" in finish(first, 1)
        finish(second, 1)
    with machine(0, port := free_port()) as first, machine(1, port) as second:
        assert "resuming from" in finish(first)
        finish(second)
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    for expected in ("2 rank(s)", "up to date"):
        with started(
            "train", *options(whole, *settings), launcher=(*torchrun, f"--master-port={free_port()}")
        ) as own:
            assert expected in finish(own)
    torch.testing.assert_close(
        checkpoint(work, 4)["weights"], checkpoint(whole, 4)["weights"], rtol=0, atol=0
    )


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
@pytest.mark.parametrize("victim", ["rank", "launcher"])
def test_a_dead_process_ends_the_job_and_frees_the_lock(speechkit, short_run, victim):
    work = short_run()
    arguments = "train", *options(work, "train.max_epoch=9999", "train.nproc=2")
    with started(*arguments) as process:
        wait_for(work, "epoch_*.pt", process)
        assert "in use by process" in speechkit(*arguments, "--set", "train.nproc=1", status=1).stderr
        os.kill(children(children(process.pid)[0])[-1] if victim == "rank" else process.pid, signal.SIGKILL)
        errors = finish(
            process, 1 if victim == "rank" else -signal.SIGKILL
        )  # returns once every worker is gone
    assert victim == "launcher" or "was killed by SIGKILL" in errors
    assert "averaging epochs 1" in speechkit("average", *options(work, "average.num=9999")).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_a_silent_rank_ends_the_job_with_a_message(short_run):
    work = short_run()
    settings = "train.max_epoch=9999", "train.nproc=2", "train.timeout_minutes=0.25"
    with started("train", *options(work, *settings)) as process:
        wait_for(work, "epoch_*.pt", process)
        ranks = children(children(process.pid)[0])
        os.kill(ranks[-1], signal.SIGSTOP)
        try:
            assert any("longer than train.timeout_minutes" in line for line in process.stderr)
        finally:
            os.kill(ranks[-1], signal.SIGKILL)
        finish(process, 1)


def test_fine_tuning_moves_only_what_is_not_frozen(speechkit, short_run, tiny_run):
    work, source = short_run(), tiny_run / "exp/tiny/final.pt"
    speechkit(
        "train",
        *options(work, "train.max_epoch=1", f"train.init={source}", "train.freeze=encoder,decoder.blocks"),
    )
    before, after = torch.load(source, weights_only=True)["weights"], checkpoint(work, 1)
    for name, weight in after["weights"].items():
        assert torch.equal(weight, before[name]) == name.startswith(("encoder.", "decoder.blocks.")), name
    assert after["history"][0]["loss"] < 2
