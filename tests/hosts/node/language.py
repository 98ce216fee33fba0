import shutil
import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("node", "npm")
SUFFIX = ".js"


def install(folder):
    options = ["--install-links", "--offline", "--no-audit", "--silent", "--prefix", folder]
    subprocess.run(["npm", "install", *options, ROOT / "hosts" / "node"], check=True)


def build(source, folder):
    return ["node", shutil.copy(source, folder)]
