"""Installs a wheel, and then the committed checkout by its git URL, into empty environments.

`python -m tests.installation [PYTHON...]` runs samples from another folder in each.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ("01_build_kernel.py", "02_bind_kernel.py")
# For `grkernel run`, with the programs that they need. They use the clients in the wheel.
SCRIPTS = {
    "node/saxpy.js": "node",
    "ruby/saxpy.rb": "ruby",
    "r/saxpy.R": "Rscript",
}


def run(*command, **keywords):
    subprocess.run(list(map(str, command)), check=True, **keywords)


def try_installing(python, requirement):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run(python, "-m", "venv", folder / "environment")
        own_python = folder / "environment" / "bin" / "python"
        run(own_python, "-m", "pip", "install", "--quiet", requirement)
        shutil.copytree(ROOT / "samples", folder / "samples")
        variables = {**os.environ, "GRKERNEL_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": ""}
        for sample in SAMPLES:
            run(own_python, folder / "samples" / sample, cwd=folder, env=variables)
        command = own_python.with_name("grkernel")
        run(command, "doctor", cwd=folder, env=variables)
        run(command, "run", "samples/05_grcuda.py", cwd=folder, env=variables)
        for script, program in SCRIPTS.items():
            if shutil.which(program) or os.environ.get("CI"):
                run(command, "run", f"samples/{script}", cwd=folder, env=variables)
    print(f"ok: {python}, {requirement}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as wheels:
        run(sys.executable, "-m", "build", "--outdir", wheels, ROOT, stdout=subprocess.DEVNULL)
        requirements = next(Path(wheels).glob("*.whl")), f"git+{ROOT.as_uri()}"
        with ThreadPoolExecutor() as pool:
            for python in sys.argv[1:] or [sys.executable]:
                list(pool.map(partial(try_installing, python), requirements))
