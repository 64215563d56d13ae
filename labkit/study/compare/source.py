"""A live value as source: an import where there is one, short plain text, or else cloudpickle."""

import ast
import functools
import inspect
import io
import linecache
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from labkit.errors import ArgumentError, Unsupported
from labkit.frontends.cuda import BoundKernel, Elementwise, Kernel
from labkit.study.compare import literals

# Where a library's functions are known to their users, as opposed to where they are defined.
_PUBLIC_HOMES = ("numpy", "scipy.special", "torch", "torch.nn.functional", "jax.numpy", "jax.nn")
_ALIASES = {"numpy": "np", "labkit": "lk"}
# The modules that the text of an expression may refer to.
_IMPLIED = ("numpy", "labkit", "ml_dtypes", "base64", "zlib", "pickle", "functools")


class Program:
    """The imports and statements that some values need. A `standalone` one imports no labkit."""

    def __init__(self, reserved: set[str], standalone: bool) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._standalone = standalone
        self._names: dict[str, Any] = dict.fromkeys(reserved, self)
        self._names |= {_ALIASES.get(name, name): __import__(name) for name in _IMPLIED}

    def define(self, name: str, value: Any) -> None:
        self._names[name] = value
        if (source := self.expression(value)) != name:
            self.statements.append(f"{name} = {source}")

    def expression(self, value: Any) -> str:
        """Source that evaluates to `value`, given this program's imports and statements."""
        if isinstance(value, functools.partial):
            keywords = (f"{name}={self.expression(one)}" for name, one in value.keywords.items())
            parts = [*map(self.expression, (value.func, *value.args)), *keywords]
            return self.noted(f"functools.partial({', '.join(parts)})") if parts[1:] else parts[0]
        if isinstance(value, BoundKernel):
            kernel, plan = self.expression(value.kernel), self.expression(value.plan)
            return f"{kernel}.bind({plan}{', strided=True' * value.strided})"
        text = _literal(value) or self._imported(value) or self._quoted(value)
        return self.noted(text or self._pickled(value))

    def noted(self, source: str) -> str:
        """`source`, once the imports that its text implies have been added."""
        for module in _IMPLIED:
            if f"{_ALIASES.get(module, module)}." in source:
                self._import(module)
        return source

    def _import(self, module: str) -> str:
        alias = _ALIASES.get(module)
        self.imports.add(f"import {module} as {alias}" if alias else f"import {module}")
        return alias or module

    def _imported(self, value: Any) -> str | None:
        if value is Unsupported and self._standalone:
            return "NotImplementedError"
        if isinstance(value, ModuleType):
            return self._import(value.__name__) if self._is_installed(value) else None
        name = str(getattr(value, "__name__", "")).removeprefix("cupy_")  # as its ufuncs have
        home = str(getattr(value, "__module__", ""))
        for module in filter(None, map(sys.modules.get, (*_PUBLIC_HOMES, "cupy", home))):
            if vars(module).get(name) is value and self._is_installed(module):
                return f"{self._import(module.__name__)}.{name}"
        return None

    def _quoted(self, function: Any) -> str | None:
        """A function's own text, if the names that it uses are free to mean the same here."""
        if not (node := _definition(function)):
            return None
        parts = list(ast.walk(node))
        names = [part for part in parts if isinstance(part, ast.Name)]
        local = {part.arg for part in parts if isinstance(part, ast.arg)}
        local |= {name.id for name in names if not isinstance(name.ctx, ast.Load)}
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        used = {name.id: scope[name.id] for name in names if name.id in scope.keys() - local}
        own = {node.name: function} if isinstance(node, ast.FunctionDef) else {}
        if any(
            self._names.get(name, one) is not one for name, one in [*used.items(), *own.items()]
        ):
            return None
        if own.keys() & used.keys() and used[function.__name__] is not function:
            return None
        self._names |= own
        for name, value in used.items():
            if name not in self._names:
                self.define(name, value)
        text = self.noted(ast.unparse(node))
        self.statements += [f"\n{text}\n"] * (len(own) and f"\n{text}\n" not in self.statements)
        return next(iter(own), text)

    def _pickled(self, value: Any) -> str:
        registered = cloudpickle.list_registry_pickle_by_value()
        absent = [
            module
            for name, module in list(sys.modules.items())
            if isinstance(module, ModuleType) and not self._is_installed(module)
            if name == module.__name__ and name not in registered
        ]
        try:
            for module in absent:
                cloudpickle.register_pickle_by_value(module)
            _Pickler(pickled := io.BytesIO()).dump(value)
            return f"pickle.loads({literals.bytes_source(pickled.getvalue())})"
        except Exception as error:  # An object's own pickling can fail in any way.
            raise ArgumentError(
                f"The implementation uses a {type(value).__name__}, which a script cannot hold "
                f"({error}). The witness itself is in the `input` column of `divergences`."
            ) from error
        finally:
            for module in absent:
                cloudpickle.unregister_pickle_by_value(module)

    def _is_installed(self, module: ModuleType) -> bool:
        """Whether the script can import the module."""
        if module.__name__.partition(".")[0] == "labkit":
            return not self._standalone
        if not isinstance(file := vars(module).get("__file__"), str):
            return module.__name__ != "__main__"
        in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
        return in_packages or file.startswith(sysconfig.get_path("stdlib"))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A Triton kernel holds a lock, and is compiled from its text, so it is decorated anew."""
        if type(value).__name__ != "JITFunction":
            return super().reducer_override(value)
        lines = linecache.getlines(value.fn.__code__.co_filename)
        options = {name: getattr(value, name) for name in ("do_not_specialize", "noinline")}
        return _jitted, (value.fn, lines, options)


def _jitted(function: FunctionType, lines: list[str], options: dict[str, Any]) -> Any:
    import triton

    path = function.__code__.co_filename
    linecache.cache[path] = 0, None, lines, path
    return triton.jit(function, **options)


def _literal(value: Any) -> str | None:
    if isinstance(value, Kernel):
        return literals.kernel_source(value)
    if isinstance(value, Elementwise):
        arch = f", arch={value.kernel.arch!r}" if value.kernel.arch else ""
        return f"lk.{repr(value)[:-1]}{arch})"
    if type(value) is np.ndarray and literals.is_numeric(value.dtype):
        return literals.array_source(value)
    if isinstance(value, np.generic) and literals.is_numeric(value.dtype):
        return f"{literals.array_source(np.array([value]))}[0]"
    try:
        return repr(value) if ast.literal_eval(repr(value)) == value else None
    except (ValueError, SyntaxError):
        return None


def _definition(function: Any) -> ast.FunctionDef | ast.Lambda | None:
    """The function's syntax tree without annotations, if it is a plain one."""
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        return None
    code = function.__code__
    try:
        tree = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return None
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    if len(found) != 1:
        return None
    (node,) = found
    in_defaults = (part for part in ast.walk(_unannotated(node).args) if isinstance(part, ast.Name))
    rebinds = (part for part in ast.walk(node) if isinstance(part, ast.Nonlocal | ast.Global))
    return None if any(in_defaults) or any(rebinds) else node


def _unannotated(node: Any) -> Any:
    for part in ast.walk(node):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
    return node
