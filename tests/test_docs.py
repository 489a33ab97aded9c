"""Each page's code and commands run, in order and in one folder, with the heavy parts shrunk."""

import argparse
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import gaitzoo
from gaitzoo.data import Partition
from gaitzoo.models.registry import VARIANTS
from gaitzoo.training import RECIPES
from gaitzoo.training.pretraining import PretrainingRecipe
from tests.helpers import ROOT, tiny_options
from tests.manual import write_workspace

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.S | re.M)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES += sorted(ROOT.glob("gaitzoo/zoo/bundled/*/README.md"))
SMALLER = {
    r"--steps \d+": "--steps 2",
    r"--(people|test-people) \d+": r"--\1 2",
    r"^torchrun .*-m ": "",  # Several processes have tests of their own.
    r"/dev/video0": "walk.mp4",
    r"^gaitzoo synth ": "gaitzoo synth --walks 2 --frames 6 --workers 1 ",
}


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    return write_workspace(tmp_path_factory.mktemp("manual"))


@pytest.fixture
def shrunk(monkeypatch):
    """Shrink the recipes and the large models, and take back whatever a page registers."""
    monkeypatch.setattr("gaitzoo.runtime.engine._CPU_VALUES", 2**21)
    for name, recipe in RECIPES.items():
        monkeypatch.setitem(RECIPES, name, recipe.with_options(steps=2, clips=2, frames=4))
    small = partial(PretrainingRecipe, crowd=8, people=4, steps=2, warmup_steps=1)
    monkeypatch.setattr("gaitzoo.training.pretraining.run.PretrainingRecipe", small)
    subtractor = gaitzoo.video.BackgroundSubtractor()  # The other segmenter needs a download.
    monkeypatch.setattr("gaitzoo.video.following.PretrainedSegmenter", lambda **_: subtractor)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = dict(VARIANTS)
    for name in ("gat_casiab", "gat_gait3d", "deepgaitv2_p3d_gait3d"):
        config = before[name].config.with_options(**tiny_options(name))
        VARIANTS[name] = replace(before[name], config=config)
    yield
    VARIANTS.clear()
    VARIANTS.update(before)


def check_arguments(words, monkeypatch):
    """For a command that cannot run inside a test."""
    match words:
        case ["pip", "install", *wanted]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert not any("gaitzoo" in word for word in wanted), "it is not on PyPI"
            for extras in re.findall(r"\[(.*?)\]", " ".join(wanted)):
                assert set(extras.split(",")) <= project["optional-dependencies"].keys()
        case ["python", "-m", module, *arguments]:
            parse = argparse.ArgumentParser.parse_args
            with monkeypatch.context() as patch:
                patch.delitem(sys.modules, module, raising=False)
                patch.setattr(
                    argparse.ArgumentParser, "parse_args", lambda p: sys.exit(parse(p, arguments))
                )
                with pytest.raises(SystemExit) as stop:
                    runpy.run_module(module, run_name="__main__")
            assert isinstance(stop.value.code, argparse.Namespace)
        case _:
            assert words == ["pytest", "-n", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: f"{page.parent.name}/{page.name}".removeprefix(f"{ROOT.name}/"),
)
def test_page(page, workspace, shrunk, run, hub, tmp_path, monkeypatch):
    shutil.copytree(workspace, tmp_path, dirs_exist_ok=True)
    names = {"__name__": "__main__"}
    for language, file, code in BLOCK.findall(page.read_text("utf-8")):
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "json":
            Path("example.json").write_text(code)
            assert Partition.read("example.json").train
        elif language != "text":
            for line in re.split(r"\n| && ", code.replace("\\\n", "").strip()):
                line = shlex.join(shlex.split(line, comments=True))
                for pattern, smaller in SMALLER.items():
                    line = re.sub(pattern, smaller, line)
                if line.startswith("gaitzoo "):
                    run(line, check=True)
                elif line.startswith("export "):
                    monkeypatch.setenv(*line.removeprefix("export ").split("="))
                else:
                    check_arguments(shlex.split(line), monkeypatch)


def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    listed = set(re.findall(r"^::: (\S+)", pages, re.M)) | {"gaitzoo.data"}
    for package in (gaitzoo, gaitzoo.data):
        assert {f"{package.__name__}.{name}" for name in package.__all__} <= listed
