import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("R", "Rscript")
SUFFIX = ".R"


def install(folder):
    command = ["R", "CMD", "INSTALL", f"--library={folder}", ROOT / "hosts" / "r"]
    subprocess.run(command, check=True, capture_output=True)


def build(source, folder):
    # Loading the other default packages would take longer than most tests.
    return ["env", f"R_LIBS={folder}", "Rscript", "--default-packages=utils", source]
