"""The commands and programs that the docs, the examples and --help show are run as they are written.

Each page gets a folder with a finished `tiny` and `tiny_tts`, and stand-ins for the files that it names.
A training on a user's corpus is cut to one epoch. A recipe for a published corpus gets --dry-run.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import soundfile
import typer.main
import yaml
from corpora import HAS_REAL_DATA, table, write_lines

from speechkit.cli import app
from speechkit.config.load import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("recipes/*/README.md"))]
VOICE_CORPUS = ROOT / "recipes/tiny_tts/corpus"
PUBLISHED = {"aishell": "aishell", "an4": "an4", "librispeech": "LibriSpeech", "slt_arctic": "slt_arctic"}
NOT_RUN = "make", "pip", "tensorboard"
"""CI itself installs with pip and calls make, and tensorboard is a server."""
NEEDS = {
    "tts|Voice": find_spec("pyworld"),
    r"--text|speak\(": shutil.which("festival"),
    "|".join([*PUBLISHED, "import-"]): HAS_REAL_DATA,
    "--lm ": find_spec("kenlm"),
    "sherpa_onnx": find_spec("sherpa_onnx") and find_spec("onnx"),
}


def can_run(text):
    return all(found for pattern, found in NEEDS.items() if re.search(pattern, text))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def commands(app_or_group, *above):
    yield above, app_or_group
    for name, child in getattr(app_or_group, "commands", {}).items():
        yield from commands(child, *above, name)


@pytest.fixture(scope="session")
def stand_ins(once, deployed, request):
    def build(folder):
        shutil.copytree(deployed, folder, dirs_exist_ok=True)
        if find_spec("pyworld"):
            shutil.copytree(request.getfixturevalue("tiny_voice"), folder, dirs_exist_ok=True)
        texts, sounds = table(folder, "train/text"), table(folder, "train/wav.scp")
        for key in list(texts)[:40]:
            write_lines(folder / f"my_corpus/{key}.txt", [texts[key]])
            shutil.copy(folder / sounds[key], folder / "my_corpus")
        shutil.copytree(folder / "my_corpus", folder / "recordings")
        for name in "call.wav", "talk.mp3":
            soundfile.write(folder / name, *soundfile.read(folder / sounds[key]))
        for name in "sentences.txt", "held_out.txt":
            write_lines(folder / name, texts.values())
        shutil.copytree(VOICE_CORPUS, folder / "my_voice")
        for name, source in {
            "a.lab": VOICE_CORPUS / "label_phone_align/tiny_01.lab",
            "radio.hed": VOICE_CORPUS / "questions.hed",
            "lm.arpa": folder / "data/local/lm/lm.arpa",
        }.items():
            shutil.copyfile(source, folder / name)
        if HAS_REAL_DATA:
            add_real(folder, request.getfixturevalue("real_data"))

    def add_real(folder, real_data):
        (folder / "conf").mkdir()
        shutil.copyfile(real_data / "wenet_an4/train.yaml", folder / "conf/train_conformer.yaml")
        for name in "acoustic", "duration":
            shutil.copyfile(next(real_data.glob(f"merlin_demo/**/{name}*.conf")), folder / f"{name}.conf")
        shutil.copytree(real_data / "wenet_an4", folder / "wenet/conformer", copy_function=shutil.copyfile)
        (folder / "corpora").mkdir()
        for name, source in PUBLISHED.items():
            (folder / "corpora" / name).symlink_to(real_data / source)

    return once("stand_ins", build)


@pytest.fixture
def folder(stand_ins, tmp_path, monkeypatch):
    """`demo` and `work` are the same finished work folder as the current one."""
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    for name in "demo", "work":
        (tmp_path / name).symlink_to(".")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


def run_line(command, line):
    words = shlex.split(line, comments=True)
    if words[0] in ("srun", "torchrun"):  # tests/test_training_runs.py has the launchers
        words = words[words.index("speechkit") :]
    if words[0] == "python":  # a benchmark: its options must exist
        usage = subprocess.check_output([sys.executable, words[1], "--help"], cwd=ROOT, text=True)
        assert all(word in usage for word in words[2:] if word.startswith("--")), line
    elif words[0] == "speechkit" and ">" not in words:
        recipe = words[words.index("-c") + 1] if "-c" in words else ""
        if recipe in PUBLISHED:
            words += ["--dry-run", "--work-dir=new", f"--set=corpus.dir=corpora/{recipe}"]
            words[1] = "run" if words[1] == "train" else words[1]  # its data stages have not run
        elif recipe.startswith("custom"):
            words += ["--set=train.max_epoch=1", "--set=decode.beam=1"][: 1 + (recipe == "custom")]
            shutil.rmtree("data")
        status, messages = command(*words[1:])
        assert status == 0, (line, messages)
    elif words[0] not in NOT_RUN:
        subprocess.run(line, shell=True, check=True, timeout=900)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page(command, folder, page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    for block in blocks(page, "sh"):
        for line in filter(can_run, block.replace("\\\n", " ").splitlines()):
            run_line(command, line)
    for block in blocks(page, "yaml"):
        load_config(str(write_lines(folder / "shown.yaml", [block])))
    names = {"microphone": [soundfile.read("call.wav", dtype="int16")[0][::2].copy()]}
    for block in filter(can_run, blocks(page, "python")):
        exec(block, names)


@pytest.mark.parametrize(
    ("path", "entry"), [pytest.param(*c, id=" ".join(c[0])) for c in commands(typer.main.get_command(app))]
)
def test_every_help_explains_its_options_and_has_an_example_that_works(command, folder, path, entry):
    assert entry.help and all(parameter.help for parameter in entry.params)
    example = entry.epilog.removeprefix("\b\nExample: ")
    assert example.startswith(" ".join(["speechkit", *path]))
    if can_run(example):
        run_line(command, example)


def test_the_smoke_test_passes_and_can_fail(folder, monkeypatch):
    steps = yaml.safe_load((ROOT / "examples/smoke-test.yml").read_text())["jobs"]["tiny"]["steps"]
    scripts = [step["run"] for step in steps if "run" in step and not step["run"].startswith(NOT_RUN)]
    assert subprocess.run(["sh", "-ec", "\n".join(scripts)], cwd=folder).returncode == 0
    write_lines(folder / "exp/tiny/attention_rescoring/text", table(folder, "test/text"))
    assert subprocess.run(["sh", "-ec", scripts[-1]], cwd=folder).returncode == 1
