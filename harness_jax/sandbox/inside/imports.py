"""Which packages a confined process can import."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec

_FOR_EVERYONE = ("numpy", "sympy", "mpmath")


def preload(modules: Sequence[str]) -> dict[str, ModuleSpec]:
    """Imports `modules`, and returns the third-party packages that forks may go on to use."""
    before = set(sys.modules)
    for module in modules:
        importlib.import_module(module)
    names = {name for name in sys.modules.keys() - before if "." not in name}
    specs = {name: getattr(sys.modules[name], "__spec__", None) for name in names}
    specs |= {name: importlib.util.find_spec(name) for name in _FOR_EVERYONE}
    return {
        name: spec for name, spec in specs.items() if spec and name not in sys.stdlib_module_names
    }


def restrict(stdlib: Sequence[str], packages: Mapping[str, ModuleSpec]) -> None:
    """Finds `packages` without listing site-packages, which forks may not do."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> ModuleSpec | None:
            return packages.get(name)

    sys.path[:] = stdlib
    sys.meta_path.append(Finder)  # type: ignore[arg-type]
