import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("gcc", "make")
SUFFIX = ".c"

FLAGS = ["-O2", "-Wall", "-Wextra", "-Wpedantic", "-Wno-missing-field-initializers", "-Werror"]


def install(folder):
    settings = [f"PREFIX={folder}", f"BUILD={folder / 'build'}", f"CFLAGS={' '.join(FLAGS)}"]
    subprocess.run(["make", "-s", "-C", ROOT / "hosts" / "c", "install", *settings], check=True)


def build(source, folder):
    program = folder / source.stem
    library = [f"-I{folder / 'include'}", f"-L{folder / 'lib'}", "-lgrkernel"]
    subprocess.run(["gcc", *FLAGS, "-o", program, source, *library], check=True)
    return [program]
