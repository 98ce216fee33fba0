"""`CU`, the root namespace: the package's public names, grCUDA's, and what `bindall` adds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import grkernel
from grkernel.grcuda.namespace import BuiltIn, Loader, MissingLibrary, Namespace, hint

_MISSING_LIBRARIES = {"ML": "cuML", "TRT": "TensorRT", "SPARSE": "CuPy's cupyx.scipy.sparse"}


class _Root(BuiltIn):
    __slots__ = ()
    __module__ = "grkernel"

    def _loader(self, name: str) -> Loader | None:
        return _built_in().get(name) or super()._loader(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*_built_in(), *super().__iter__()]))


CU: Namespace = _Root("CU")


@cache
def _built_in() -> dict[str, Loader]:
    from grkernel.grcuda.cuda_functions import FUNCTIONS

    return {
        "CU": lambda: CU,
        **{name: partial(getattr, grkernel, name) for name in (*grkernel.__all__, "eval", "map")},
        **{name: partial(FUNCTIONS.get, name) for name in FUNCTIONS},
        **{name: partial(MissingLibrary, name, use) for name, use in _MISSING_LIBRARIES.items()},
    }


def package_attribute(name: str) -> Any:
    """`grkernel.<name>`, for a name that the package itself does not define."""
    if _is_submodule(name):  # The import system asks first, and loads the module if this raises.
        raise AttributeError(f"module 'grkernel' has no attribute {name!r}")
    if name not in CU:
        raise AttributeError(f"module 'grkernel' has no attribute {name!r}{hint(name, CU)}")
    return CU[name]


@cache
def _is_submodule(name: str) -> bool:
    return name.isidentifier() and find_spec(f"grkernel.{name}") is not None
