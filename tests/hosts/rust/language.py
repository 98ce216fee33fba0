import json
import shutil
import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("cargo", "cc", "ar")
SUFFIX = ".rs"

MANIFEST = f"""\
[package]
name = "programs"
version = "0.0.0"
edition = "2021"

[dependencies]
grkernel = {{ path = {json.dumps(str(ROOT / "hosts" / "rust"), ensure_ascii=False)} }}

[profile.release]
opt-level = 1

[workspace]
"""


def install(folder):
    (folder / "Cargo.toml").write_text(MANIFEST)
    (folder / "src" / "bin").mkdir(parents=True)


def build(source, folder):
    shutil.copy(source, folder / "src" / "bin")
    options = ["--quiet", "--offline", "--release", "--target-dir", "target", "--bin", source.stem]
    subprocess.run(["cargo", "build", *options], cwd=folder, check=True)
    return [folder / "target" / "release" / source.stem]
