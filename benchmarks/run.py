"""Time every interface beside its peer, and rewrite the tables in docs/speed.md.

python benchmarks/run.py [SECTION...]
"""

import compileall
import os
import re
import sys
import tempfile
from pathlib import Path

from in_python import cliffs, features, python
from processes import commands, files, scale, wide

ROOT = Path(__file__).resolve().parent.parent


def main():
    for root in ("engine", "connectors"):  # as pip has done for the peers
        compileall.compile_dir(ROOT / root, quiet=1)
    sections = {f.__name__: f for f in (wide, python, cliffs, features, files, commands, scale)}
    page = ROOT / "docs/speed.md"
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            lines = []
            for row in sections[name]():
                lines.append(f"| {' | '.join(map(str, row))} |")
                print(lines[-1], flush=True)
            os.chdir(ROOT)
        lines.insert(1, "| --- " * (lines[0].count("|") - 1) + "|")
        table = "".join(f"{line}\n" for line in lines)
        page.write_text(
            re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{table}", page.read_text())
        )


if __name__ == "__main__":
    main()
