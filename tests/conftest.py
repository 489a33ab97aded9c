import logging
import os
import shlex
import shutil
import sys
import tempfile

import pytest
from hypothesis import settings

from tests.hub import Hub
from tests.walkers import write_people

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

HUB = pytest.StashKey[Hub]()


def pytest_configure(config):
    """Point huggingface_hub, which reads its settings once at import, at the loopback Hub."""
    if config.getoption("numprocesses", None) or hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"
    if config.getoption("markexpr") == "hub":
        return
    config.stash[HUB] = Hub()
    home = tempfile.mkdtemp()
    config.add_cleanup(lambda: shutil.rmtree(home))
    for name in list(os.environ):
        if name.startswith(("GAITZOO_HUB_", "HF_HUB_", "HUGGINGFACE_HUB_")):
            del os.environ[name]
    os.environ.update(
        HF_ENDPOINT=config.stash[HUB].url,
        HF_HOME=home,
        HF_TOKEN="not-a-real-token",
        HF_HUB_DISABLE_XET="1",
        HF_HUB_DISABLE_PROGRESS_BARS="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        NO_PROXY="127.0.0.1",
    )


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Have ``embed`` cut a shrunk model's clips as finely as it can."""
    monkeypatch.setattr("gaitzoo.runtime.engine._CPU_VALUES", 0)


@pytest.fixture
def hub(request):
    """An empty Hub and an empty cache."""
    server = request.config.stash[HUB]
    server.repositories.clear()
    server.requests.clear()
    server.fault = None
    shutil.rmtree(f"{os.environ['HF_HOME']}/hub", ignore_errors=True)
    return server


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line in this process, in an empty folder, and return what it printed."""
    from gaitzoo import cli

    log = logging.getLogger("gaitzoo")
    for attribute in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, attribute, getattr(log, attribute))
    monkeypatch.chdir(tmp_path)

    def run(line, check=False):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert not (check and stop.value.code), f"{line}: {stop.value.code}"
        printed = capsys.readouterr()
        return stop.value.code or printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """Six drawn people with three walks each. Copy it before changing it."""
    return write_people(tmp_path_factory.mktemp("people"))


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """The folder of a tiny random Qwen3, with a tokenizer of 64 words."""
    import torch
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3Model

    folder = tmp_path_factory.mktemp("qwen3")
    shape = Qwen3Config(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
        initializer_range=0.2,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        Qwen3Model(shape).save_pretrained(folder)
    words = Tokenizer(WordLevel({f"${index}_": index for index in range(64)}, "$0_"))
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return str(folder)
