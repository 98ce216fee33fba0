import subprocess

from tests.hosts.languages import ROOT

TOOLS = ("java", "javac")
SUFFIX = ".java"
# The optimizing compiler would cost javac more time than it saves.
JAVAC = ["javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-encoding", "UTF-8"]


def install(folder):
    sources = (ROOT / "hosts" / "java" / "src" / "main" / "java" / "grkernel").glob("*.java")
    options = ["--release", "17", "-Xlint:all", "-Werror", "-d", folder]
    subprocess.run([*JAVAC, *options, *sources], check=True)


def build(source, folder):
    subprocess.run([*JAVAC, "-cp", folder, "-d", folder, source], check=True)
    return ["java", "-cp", folder, source.stem.capitalize()]
