"""Digests of the user's modules, found by reading their imports and running none."""

import ast
import importlib.util
import os
import pkgutil
import re
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec
from pathlib import Path

ENTRY_POINT = re.compile(r"[\w.-]+:[^\W\d][\w./-]*")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_IMPORTS_BY_NAME = re.compile(r"import_module|__import__|spec_from_file_location|run_path")
_SETTINGS = re.compile(r"[^\0\n]{1,200}\.(ya?ml|toml|ini|xml|urdf)")
_DATA = re.compile(r"[^\0\n]{1,200}\.(json|csv|txt|np[yz])")
_LOG = re.compile(r"(?i)(?<![a-z])(logs?|monitor)(?![a-z])")
_WRITES = re.compile(
    r"open\(.*'(r?b?\+|[wax])[bt+]*'|\b(write\w*|dump|save\w*|to_csv|FileHandler|basicConfig)\("
)


class Modules:
    """Comments, docstrings and layout do not count."""

    def __init__(self, arguments: Iterable[str]) -> None:
        """A module that imports by name may be given that name among its `arguments`."""
        self.digests: dict[str, str] = {}
        self.edited_at = 0.0
        self._arguments, self._seen = list(arguments), {"__main__", "mullzero", ""}
        self._mentions = [(text, Path()) for text in self._arguments]  # and from which folder
        self._writes: list[str] = []  # the lines that do

    def follow(self, name: str) -> None:
        """Add a module if it is the user's own, with its packages and all that they import."""
        if name in self._seen or name.startswith("mullzero."):
            return
        self._seen.add(name)
        self.follow(name.rpartition(".")[0])
        if (spec := _find(name)) and spec.has_location and not _is_installed(spec):
            self._add(name, Path(spec.origin or ""), spec.parent or "")

    def add_if_installed(self, name: str) -> None:
        """The package that a config names counts wherever it lies, and as a whole."""
        package = name.partition(".")[0]
        if (spec := _find(package)) and _is_installed(spec):
            folders = map(Path, spec.submodule_search_locations or ())
            files = sorted(file for folder in folders for file in folder.rglob("*.py"))
            contents = map(self._read, files or [Path(spec.origin or "")])
            self.digests[package] = digest(b"".join(contents))

    def add_data(self) -> None:
        """The files that they name. Where they write any, one of data may be a log of theirs."""
        only_reads = self.digests and not self._writes
        for text, folder in self._mentions:
            is_data = only_reads and _DATA.fullmatch(text) and not _LOG.search(text)
            if (is_data or _SETTINGS.fullmatch(text)) and not self._is_written(text):
                for file in filter(os.path.isfile, (Path(text), folder / text)):
                    self.digests[text] = digest(self._read(file))

    def _is_written(self, text: str) -> bool:
        return any(repr(text) in line for line in self._writes)

    def _add(self, name: str, file: Path, package: str) -> None:
        content = self._read(file)
        try:
            source, texts, imports = _parse(content, package)
        except (SyntaxError, ValueError):  # compiled, or broken
            self.digests[name] = digest(content)
            return
        self.digests[name] = digest(source.encode())
        self._mentions += [(text, file.parent) for text in texts]
        self._writes += filter(_WRITES.search, source.splitlines())
        entry_points = (text.partition(":")[0] for text in texts if ENTRY_POINT.fullmatch(text))
        for imported in (*imports, *entry_points):
            self.follow(imported)
        for text in (*texts, *self._arguments) if _IMPORTS_BY_NAME.search(source) else ():
            self._follow_text(text, file, package)

    def _follow_text(self, text: str, importer: Path, package: str) -> None:
        """It may name a file, a module, or the package in which one is chosen."""
        if re.fullmatch(r"[\w./-]{1,200}\.py", text):
            files = filter(Path.is_file, (importer.parent / text, Path(text)))
            if (file := next(files, None)) and text not in self.digests:
                self._add(text, file, "")
        elif re.fullmatch(r"[\w.]+", text):
            name = (package + text if text.startswith(".") else text).strip(".")
            self.follow(name)
            if (spec := _find(name)) and not _is_installed(spec):
                for inner in pkgutil.iter_modules(spec.submodule_search_locations or []):
                    self.follow(f"{name}.{inner.name}")

    def _read(self, file: Path) -> bytes:
        with suppress(OSError):  # as in an archive
            self.edited_at = max(self.edited_at, file.stat().st_mtime)
            return file.read_bytes()
        return b""


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def _find(name: str) -> ModuleSpec | None:
    """Unlike `find_spec`, it imports no package to find a module within."""
    package, _, last = name.rpartition(".")
    if not package:
        with suppress(ImportError, ValueError):
            return importlib.util.find_spec(last)
        return None
    outer = _find(package)
    for folder in (outer and outer.submodule_search_locations) or ():
        if (finder := pkgutil.get_importer(folder)) and (spec := finder.find_spec(name)):
            return spec
    return None


def _is_installed(spec: ModuleSpec) -> bool:
    """As against the user's own, which an editable install leaves where it is."""
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    if place.is_relative_to(_STANDARD_LIBRARY):
        return True
    folder = Path(*place.parts[: -len(spec.name.split("."))])
    return folder != Path.cwd() and (
        folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))
    )


@cache  # A start asks several times, and a checkout of a simulator can be large.
def _parse(content: bytes, package: str) -> tuple[str, list[str], list[str]]:
    """A module's code in one layout, its strings, and what it imports."""
    tree = _without_docstrings(ast.parse(content))
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = [each for each in constants if isinstance(each, str)]
    return ast.unparse(tree), texts, [*_imports(tree, package)]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Those within functions too. What is imported from a package may be a module of it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # beyond the outermost package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        owners = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
        if isinstance(node, owners) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree
