"""A state works where Unix's own modules are missing."""

import subprocess
import sys

CODE = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "pty", "resource", "termios"]))
from urnstream import DirichletState
state = DirichletState(["H", "D"])
state.update("a", "H")
state.save("state.parquet")
print(DirichletState.load("state.parquet").predict("a").p[0])
"""


def test_a_state_needs_no_unix_module():
    assert float(subprocess.check_output([sys.executable, "-c", CODE])) == 2 / 3
