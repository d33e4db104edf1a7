"""The examples in the README and the manual run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from urnstream.pipeline.settings import Settings

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Python blocks, and shell blocks that start with the command. Set-up blocks are left out."""
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [
        (kind, code) for kind, code in blocks if kind == "python" or code.startswith("urnstream")
    ]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, monkeypatch):
    for folder in ("examples", "config"):
        Path(folder).symlink_to(ROOT / folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for kind, code in examples(page):
        if kind == "python":
            exec(code, names)
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True, timeout=180)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_option_is_documented():
    manual = "".join(page.read_text() for page in PAGES).replace("--no-", "--")
    options = set(Settings.__struct_fields__) - {"inputs", "connectors"}
    assert {name for name in options if f"--{name.replace('_', '-')}" not in manual} == set()
