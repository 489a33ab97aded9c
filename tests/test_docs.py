"""The manual's Python snippets run."""

import re

import pytest

from gaitzoo.models.registry import VARIANTS
from tests.helpers import ROOT

SNIPPETS = {
    f"{page.name}-{number}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet(name, people, hub, tmp_path, monkeypatch):
    (tmp_path / "people").symlink_to(people)
    monkeypatch.chdir(tmp_path)
    registered = set(VARIANTS)
    try:
        exec(SNIPPETS[name], {"__name__": "__main__"})
    finally:
        for added in VARIANTS.keys() - registered:
            del VARIANTS[added]
