"""The published corpora's recipes, end to end on their samples with a small preset."""

import functools
import http.server
import re
import threading

import pytest


def config(folder, recipe):
    path = folder / f"{recipe}.yaml"
    path.write_text(
        f"base: [{recipe}, mini]\ntrain: {{max_epoch: 1, batch_frames: 6000}}\ndecode: {{beam: 2}}\n"
    )
    return path


def scored(process):
    return {mode: int(count) for mode, count in re.findall(r"(?m)^(\w+) +[\d.]+ +(\d+)", process.stdout)}


@pytest.mark.parametrize(("kind", "stop"), [("raw", 7), ("shard", 5)])
def test_aishell_from_a_mirror(speechkit, real_data, tmp_path, kind, stop):
    mirror = real_data / "aishell_mirror"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=mirror)
    sizes = ", ".join(f"{archive.stem}: {archive.stat().st_size}" for archive in mirror.glob("*.tgz"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = [
            "--data_url",
            f"http://127.0.0.1:{server.server_port}",
            "--set",
            f"corpus.sizes={{{sizes}}}",
        ]
        options += [
            "--data_type",
            kind,
            "--stage",
            -1,
            "--stop_stage",
            stop,
            "--set",
            "runtime.tune_utterances=2",
        ]
        process = speechkit("run", "-c", config(tmp_path, "aishell"), *options, cwd=tmp_path)
        server.shutdown()
    lines = (tmp_path / "data/test/text").read_text("utf-8").splitlines()
    characters = sum(len("".join(line.split()[1:])) for line in lines)
    assert list(scored(process).values()) == [characters] * (5 if stop == 7 else 4)


def test_librispeech(speechkit, real_data, tmp_path):
    options = "--data", real_data / "LibriSpeech", "--stop-stage", 5
    process = speechkit("run", "-c", config(tmp_path, "librispeech"), *options, cwd=tmp_path)
    words = sum(len(line.split()) - 1 for line in (tmp_path / "data/test/text").read_text().splitlines())
    assert list(scored(process).values()) == [words] * 4
