"""What a build by nvcc depended on, so that the cache can tell when it is out of date."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from grkernel.compiler import cache, installation
from grkernel.compiler.preparing.text import decoded

_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH", "LIBRARY_PATH")
_VARIABLES = (*_SEARCH_VARIABLES, "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SYSTEM_HEADERS = ("/usr/include", "/usr/local/include")
_HAS_INCLUDE = re.compile(r'__has_include(?:_next)?\s*\(\s*(?:["<]([^">\n]+))?')
_FOLDER_OPTION = re.compile(r"^-(?:[IL]|isystem|iquote|idirafter)")


class Inputs(NamedTuple):
    files: list[str]  # that were read
    folders: list[str]  # A new file in one of these might hide one of those. They need not exist.
    probes: list[str]  # the paths that `__has_include` may have tried

    def state(self) -> str:
        """Changes with any of them. It never repeats if one of the files has gone."""
        names = {part for path in self.files for part in path.split(os.sep)}
        names |= {name.removesuffix(".a") + ".so" for name in names}
        listings = [sorted(_namesakes(folder, names)) for folder in self.folders]
        try:
            statuses = [(each.st_size, each.st_ctime_ns) for each in map(os.stat, self.files)]
        except OSError:
            return os.urandom(8).hex()
        probed = [*map(os.path.exists, self.probes)]
        return cache.key(ascii([listings, statuses, probed, settings()]))


def settings() -> list[str]:
    """The environment variables that steer nvcc and g++."""
    return [os.environ.get(name, "") for name in _VARIABLES]


def inputs_of(words: Sequence[str], headers: Iterable[str], others: Iterable[str]) -> Inputs | None:
    """`words` are the options, which may name files and folders.

    None if the inputs cannot be known, because a macro gives `__has_include` its header.
    """
    named = [word for word in words if os.path.isfile(word)]
    system = (*_SYSTEM_HEADERS, "/usr/lib", *map(str, installation.nvcc_header_folders()))
    prefixes = tuple(f"{os.path.abspath(folder)}/" for folder in system)
    read = set(filter(os.path.isfile, (*named, *headers)))
    own = {path for path in read if not os.path.abspath(path).startswith(prefixes)}
    folders = {*_possible_folders(words), *(os.path.dirname(path) or "." for path in own)}
    if "" in _asked_for(own):
        return None
    folders |= {*_SYSTEM_HEADERS, "/usr/local/lib"}
    # The system's headers ask for many, so they get only the folders that exist.
    searches = (folders, own), (filter(os.path.isdir, folders), read - own)
    probes = {
        os.path.join(*each)
        for places, askers in searches
        for each in product(places, _asked_for(askers) - {""})
    }
    return Inputs(sorted({*read, *filter(os.path.isfile, others)}), sorted(folders), sorted(probes))


def _asked_for(paths: set[str]) -> set[str]:
    """The headers that these give to `__has_include`. One that a macro gives is empty."""
    return {
        name for path in paths for name in _HAS_INCLUDE.findall(decoded(Path(path).read_bytes()))
    }


def _possible_folders(words: Sequence[str]) -> set[str]:
    """Options name folders in many ways, and a word that is none does no harm."""
    pieces = (piece for word in words for piece in re.split(r"""[,=\s"']""", word))
    listed = (each for name in _SEARCH_VARIABLES for each in os.environ.get(name, "").split(":"))
    return {_FOLDER_OPTION.sub("", each) for each in (*words, *pieces, *listed)} - {""}


def _namesakes(folder: str, names: set[str]) -> Iterator[str]:
    """The files with one of these names, in the folder and in subfolders with one of them."""
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = names.intersection(subfolders)
        yield from (os.path.join(parent, name) for name in names.intersection(files))
