import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_module(*words, env=None, text=""):
    """Runs `python -m WORDS` with `text` as its input. In `env`, None removes a variable."""
    variables = {**os.environ, "PYTHONPATH": str(ROOT), **(env or {})}
    return subprocess.run(
        [sys.executable, "-m", *map(str, words)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        input=text,
        capture_output=True,
        text=True,
        timeout=180,
    )
