"""What a template imports for all its children. None of it may hold state that two episodes must not share.

Only the imports at the very top of the user's file count. Any other package takes its time and memory again in each
child. Python's hash seed is shared, so a set of strings has the same order in all the children of a run.
"""

import ast
import contextlib
import importlib
import sys
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

_SHARED = {
    *sys.stdlib_module_names,
    *"httpx numpy pandas pydantic requests scipy torch waystate yaml".split(),
}
"""Programs commonly fork after importing these. Any other package may open or draw something as it is imported."""
_IS_LINUX = sys.platform == "linux"
"""On macOS, a package may load a system framework that does not work in a fork."""


def load(modules: Iterable[str], file: Path | None, also: Set[str] = frozenset()) -> None:
    """`also` are more packages that may be shared if the file imports them."""
    if not _IS_LINUX:
        return
    with contextlib.suppress(Exception):  # Each child will meet it again, and report it.
        for module in modules:
            importlib.import_module(module)
        for module, names in _first_imports(file.read_bytes(), _SHARED | also) if file else ():
            __import__(module, fromlist=names)


def reseed() -> None:
    """In a child. Python's own `random` does this by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _first_imports(source: bytes, shared: Set[str]) -> Iterator[tuple[str, list[str]]]:
    """As far as the file does nothing else. After that, it may have set a variable that a package reads."""
    for statement in ast.parse(source).body:
        match statement:
            case ast.Expr(ast.Constant()):
                continue
            case ast.Import(aliases):
                imports = [(alias.name, list[str]()) for alias in aliases]
            case ast.ImportFrom(str(module), aliases, 0):
                imports = [(module, [alias.name for alias in aliases])]
            case _:
                return
        for module, names in imports:
            if module.partition(".")[0] not in shared:
                return
            yield module, names
