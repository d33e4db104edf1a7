"""The examples in the README and the manual run, and give the output that is printed."""

import itertools
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from support import ROOT
from urnstream.cli.main import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def name(page):
    return str(page.relative_to(ROOT))


def examples(page):
    """Python and shell blocks, and `text` blocks of the shell's output.

    Outside the guides, a shell block that does not start with the command is set-up, and left out.
    """
    start = "" if page.parent.name == "guides" else "urnstream"
    return [
        (kind, code)
        for kind, code in BLOCK.findall(page.read_text())
        if kind in ("python", "text") or (kind == "sh" and code.startswith(start))
    ]


def shell(script):
    """The script's output. It serves on a free port, and leaves nothing running."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = re.sub(r"\b8000\b", str(free.getsockname()[1]), script)
    script = "trap 'jobs -p | xargs -r kill -9' EXIT\n" + script
    command = ["timeout", "220", "bash", "-eo", "pipefail", "-c", script]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def assert_shows(output, printed):
    """Each printed line is a line of the output, in order. `…` stands for any text."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for wanted in printed.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        assert any(re.fullmatch(pattern, line) for line in lines), f"{wanted}\nis not in\n{output}"


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=name)
def test_examples_run(page, monkeypatch):
    for folder in ("examples", "config"):
        Path(folder).symlink_to(ROOT / folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for in_python, group in itertools.groupby(examples(page), lambda block: block[0] == "python"):
        blocks = list(group)
        if in_python:
            exec("".join(code for _, code in blocks), names)
        else:  # One shell for all, since a block may leave a run in the background for the next.
            output = shell("echo\n".join(code for kind, code in blocks if kind == "sh"))
            assert_shows(output, "".join(code for kind, code in blocks if kind == "text"))


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"], ids=name
)
def test_links_lead_somewhere(page):
    def leads(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!http)([^)]+)\)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not leads(link)] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [name(page) for page in PAGES[1:] if f"]({name(page)})" not in readme] == []


def options(command):
    """The long options of a command and of those below it."""
    for parameter in command.params:
        yield from (flag for flag in parameter.opts if flag.startswith("--"))
    for below in getattr(command, "commands", {}).values():
        yield from options(below)


def test_every_option_is_documented():
    manual = "".join(page.read_text() for page in PAGES).replace("--no-", "--")
    documented = set(re.findall(r"(?<![\w-])--[\w-]+", manual))
    assert set(options(typer.main.get_command(app))) - documented == set()
