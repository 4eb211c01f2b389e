import hashlib
import io
import os
import shutil
import ssl
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from corpora import noise, run, table

from speechkit.data import download
from speechkit.data.audio import wav_bytes
from speechkit.data.download import Expected, fetch
from speechkit.data.unpack import unpack
from speechkit.errors import ConfigError, SpeechkitError

BODY = noise(0, 5).tobytes()
WHOLE = Expected("part", len(BODY), ("sha256", hashlib.sha256(BODY).hexdigest()))


def packed(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


SPEAKERS = {
    f"data_aishell/wav/S{n}.tar.gz": packed({f"{name}/S{n}/u{n}.WAV": wav_bytes(noise(n), 16000)})
    for n, name in enumerate(["train", "dev", "test"])
}
AISHELL = {
    "/data_aishell.tgz": packed(
        {
            "data_aishell/transcript/aishell_transcript_v0.8.txt": "u0 你 好\nu1 好\nu2 你\n".encode(),
            **SPEAKERS,
        }
    ),
    "/resource_aishell.tgz": packed({"resource_aishell/lexicon.txt": "你 n i\n".encode()}),
}


class Mirror(BaseHTTPRequestHandler):
    """Serves `server.files`, acting out one of `server.faults` on each request."""

    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else ""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        body = self.server.files.get(self.path)
        if body is None or fault == "busy":
            return self.send_error(503 if body else 404)
        if fault == "hang up":
            return None
        start *= "ignore range" not in fault
        self.send_response(416 if start >= len(body) else 206 if start else 200)
        if start:
            span = "*" if start >= len(body) else f"{start}-{len(body) - 1}"
            self.send_header("Content-Range", f"bytes {span}/{len(body)}")
        if "no length" not in fault:
            self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        self.wfile.write(body[start : start + 30000] if "cut" in fault else body[start:])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "FIRST_WAIT", 0)
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.faults, server.starts = {"/a": BODY, **AISHELL}, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_aishell(work, mirror, *sets, stages=(-1,)):
    sizes = (f"corpus.sizes.{name[1:-4]}={len(data)}" for name, data in AISHELL.items())
    return run(work, None, f"corpus.url={mirror.url}", *sizes, *sets, recipe="aishell", stages=stages)


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        (["cut", "cut"], [0, 30000, 60000]),
        (["cut, no length"], [0, 30000]),
        (["cut", "ignore range"], [0, 30000]),
        (["busy", "hang up", "cut"], [0, 0, 0, 30000]),
    ],
)
def test_a_faulty_server_still_gives_the_whole_file(tmp_path, mirror, faults, starts):
    mirror.faults = faults
    fetch(f"{mirror.url}/a", tmp_path / "a", WHOLE)
    assert (tmp_path / "a").read_bytes() == BODY
    assert mirror.starts == starts
    assert os.listdir(tmp_path) == ["a"]


def test_giving_up_keeps_the_bytes_for_the_next_run(tmp_path, mirror):
    mirror.faults = ["cut, ignore range"] * 7
    with pytest.raises(SpeechkitError, match="Gave up"):
        fetch(f"{mirror.url}/a", tmp_path / "a", WHOLE)
    assert not (tmp_path / "a").exists()
    fetch(f"{mirror.url}/a", tmp_path / "a", WHOLE)
    assert mirror.starts[-1] == 30000


def test_a_whole_partial_file_of_unknown_size_is_used(tmp_path, mirror):
    (tmp_path / ".partial.a").write_bytes(BODY)
    fetch(f"{mirror.url}/a", tmp_path / "a", WHOLE._replace(size=None))
    assert mirror.starts == [len(BODY)]


@pytest.mark.parametrize(
    ("name", "expected", "why"),
    [
        ("a", WHOLE._replace(size=5), f"corpus.sizes.part={len(BODY)}"),
        ("a", WHOLE._replace(checksum=("sha256", "0")), "has the sha256"),
        ("absent", WHOLE, "HTTP 404"),
    ],
)
def test_the_wrong_file_is_refused_at_once(tmp_path, mirror, name, expected, why):
    with pytest.raises(SpeechkitError, match=why):
        fetch(f"{mirror.url}/{name}", tmp_path / "a", expected)
    assert len(mirror.starts) == 1
    assert not (tmp_path / "a").exists()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_unknown_certificate_is_refused(tmp_path, mirror):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    mirror.socket = context.wrap_socket(mirror.socket, server_side=True)
    with pytest.raises(SpeechkitError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(f"{mirror.url.replace('http', 'https')}/a", tmp_path / "a", WHOLE)


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda out: packed({"../escaped": b"x"}), "outside the folder"),
        (lambda out: packed({f"{out}/escaped": b"x"}), "outside the folder"),
        (lambda out: packed({"link": str(out), "link/escaped": b"x"}), "a link"),
        (lambda out: packed({"inner.tgz": packed({"../escaped": b"x"})}), "outside the folder"),
        (lambda out: packed({"inner.tgz": packed({"zeros": bytes(11_000_000)})}), "max_unpacked_ratio"),
        (lambda out: packed({"a": BODY})[:-5], "damaged"),
        (lambda out: b"<html>", "damaged"),
    ],
)
def test_bad_archives_are_refused(tmp_path, build, why):
    (tmp_path / "a.tgz").write_bytes(build(tmp_path))
    with pytest.raises(SpeechkitError, match=why):
        unpack(tmp_path / "a.tgz", tmp_path / "out", 20)
    assert not (tmp_path / "escaped").exists()


def test_aishell_goes_from_a_mirror_to_shards(tmp_path, mirror):
    sets = "data.type=shard", "corpus.remove_archive=true"
    assert len(download_aishell(tmp_path, mirror, *sets, stages=range(-1, 4))) == 5
    assert table(tmp_path, "train/text") == {"u0": "你 好"}
    assert table(tmp_path, "local/lexicon.txt") == {"你": "n i"}
    assert not list((tmp_path / "downloads").rglob("*gz"))
    assert download_aishell(tmp_path, mirror, *sets, stages=range(-1, 4)) == []
    assert len(mirror.starts) == 2


def test_an_archive_that_is_there_is_used_and_a_done_part_is_not_repeated(tmp_path, mirror):
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads/data_aishell.tgz").write_bytes(mirror.files.pop("/data_aishell.tgz"))
    resource = mirror.files.pop("/resource_aishell.tgz")
    with pytest.raises(SpeechkitError, match=r"resource_aishell\.tgz: HTTP 404"):
        download_aishell(tmp_path, mirror)
    assert not (tmp_path / "downloads/resource_aishell/.complete").exists()
    (tmp_path / "downloads/data_aishell.tgz").unlink()
    mirror.files["/resource_aishell.tgz"] = resource
    assert download_aishell(tmp_path, mirror, stages=[-1, 0]) == ["download", "prepare"]


def test_force_restores_a_part_that_has_lost_files(tmp_path, mirror, speechkit):
    download_aishell(tmp_path, mirror, stages=[-1])
    shutil.rmtree(tmp_path / "downloads/data_aishell/wav/dev")
    sizes = (f"--set=corpus.sizes.{name[1:-4]}={len(content)}" for name, content in AISHELL.items())
    speechkit("download", "-c", "aishell", "--force", "--set=corpus.url=", *sizes, cwd=tmp_path)
    assert (tmp_path / "downloads/data_aishell/wav/dev/S1/u1.WAV").exists()
    assert not list(tmp_path.glob("downloads/resource_aishell/aside-*"))


@pytest.mark.parametrize(
    ("option", "why"), [("corpus.parts=data", "has no part data"), ("corpus.url=", "empty")]
)
def test_bad_settings_are_refused_before_any_request(tmp_path, mirror, option, why):
    with pytest.raises(ConfigError, match=why):
        download_aishell(tmp_path, mirror, option)
    assert not mirror.starts


def test_a_corpus_from_kaldis_scripts_is_not_written_to_or_fetched_again(tmp_path, mirror):
    folder = tmp_path / "corpus"
    (tmp_path / "a.tgz").write_bytes(AISHELL["/data_aishell.tgz"])
    unpack(tmp_path / "a.tgz", folder, 20)
    (folder / "data_aishell/.complete").touch()
    before = set(folder.rglob("*"))
    download_aishell(tmp_path, mirror, f"corpus.dir={folder}", stages=[0])
    assert set(folder.rglob("*")) == before
    download_aishell(tmp_path, mirror, f"corpus.dir={folder}", stages=[-1, 0])
    assert len(mirror.starts) == 1
    assert table(tmp_path, "local/lexicon.txt")
