import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("ruby", "gem")
SUFFIX = ".rb"


def install(folder):
    package = folder / "grkernel.gem"
    for command in (
        ["build", "grkernel.gemspec", "--output", package],
        ["install", "--local", "--no-document", "--install-dir", folder, package],
    ):
        subprocess.run(
            ["gem", *command], cwd=ROOT / "hosts" / "ruby", check=True, capture_output=True
        )


def build(source, folder):
    return ["env", f"GEM_HOME={folder}", "ruby", "-w", source]
