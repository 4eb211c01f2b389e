import shutil

import pytest

from speechkit.config.layers import BUNDLED


@pytest.fixture(scope="session")
def tiny_corpus():
    return BUNDLED / "recipes" / "tiny_tts" / "corpus"


@pytest.fixture
def corpus(tiny_corpus, tmp_path):
    """Five utterances of the tiny corpus, free to be changed."""
    folder = tmp_path / "my corpus 语料"
    shutil.copytree(tiny_corpus, folder, ignore=shutil.ignore_patterns("tiny_[1-9]*", "tiny_0[6-9]*"))
    return folder
