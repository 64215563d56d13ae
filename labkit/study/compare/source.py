"""Write out a live Python value, and all that it uses, as source code."""

import ast
import functools
import inspect
import sys
import sysconfig
from itertools import count
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from labkit import floats
from labkit.course.variants import Variant
from labkit.errors import ArgumentError, Unsupported
from labkit.frontends.cuda import BoundKernel, Elementwise, Kernel
from labkit.study.compare import functions, literals

# Where a library's functions are known to their users, as opposed to where they are defined.
_PUBLIC_HOMES = (
    *("labkit", "numpy", "scipy.special", "torch", "torch.nn.functional"),
    *("jax.numpy", "jax.nn", "cupy"),
)
_ALIASES = {"numpy": "np", "labkit": "lk"}
# The catalogue's spellings are copied, so that a library's authors can run a script without labkit.
_COPIED = ("labkit.ops", "labkit.vendors")
# What the text of an expression may refer to, and the import that it then needs.
_IMPLIED_IMPORTS = {
    "np.": "numpy",
    "lk.": "labkit",
    **{f"{name}.": name for name in ("ml_dtypes", "base64", "zlib", "pickle", "functools")},
}


class Program:
    """The imports and statements that a set of values needs."""

    def __init__(self, reserved: set[str]) -> None:
        self.imports: set[str] = set()
        self.statements: list[str] = []
        self._names: dict[str, Any] = dict.fromkeys(reserved, self)
        for prefix, module in _IMPLIED_IMPORTS.items():
            self._names[prefix[:-1]] = __import__(module)

    def define(self, name: str, value: Any) -> str:
        """Bind `value` to `name`, or to a name like it if that is taken. Returns the name."""
        if isinstance(value, ModuleType) and value.__name__ in _ALIASES:
            return self._import(value.__name__)
        numbered = (f"{name}_{number}" if number > 1 else name for number in count(1))
        name = next(name for name in numbered if self._names.get(name, value) is value)
        if name not in self._names:
            self._names[name] = value
            if isinstance(value, ModuleType) and _is_installed(value):
                self.imports.add(_import_line(value.__name__, name))
            else:
                self.statements.append(self._statement(name, value))
        return name

    def expression(self, value: Any) -> str:
        """Source that evaluates to `value`, given this program's imports and statements."""
        if source := self._data(value) or self._kernel(value) or self._importable(value):
            return source
        if isinstance(value, functools.partial):
            if not value.args and not value.keywords:
                return self.expression(value.func)
            keywords = (f"{name}={self.expression(one)}" for name, one in value.keywords.items())
            arguments = ", ".join([*map(self.expression, (value.func, *value.args)), *keywords])
            return self.noted(f"functools.partial({arguments})")
        if node := self._function(value):
            if isinstance(node, ast.FunctionDef):
                return self.define(node.name, value)
            return ast.unparse(self._detached(node, value))
        return self._pickled(value)

    def noted(self, source: str) -> str:
        """`source`, once the imports that its text implies have been added."""
        for prefix, module in _IMPLIED_IMPORTS.items():
            if prefix in source:
                self._import(module)
        return source

    def _import(self, module: str) -> str:
        name = _ALIASES.get(module, module)
        self.imports.add(_import_line(module, name))
        root = name.partition(".")[0]
        self._names.setdefault(root, sys.modules.get(root))
        return name

    def _statement(self, name: str, value: Any) -> str:
        node = None if _public_name(value) else self._function(value)
        if not isinstance(node, ast.FunctionDef):
            return f"{name} = {self.expression(value)}"
        node.name = name
        return f"\n{ast.unparse(self._detached(node, value))}\n"

    def _data(self, value: Any) -> str | None:
        if value is None or type(value) in (bool, int, str, bytes):
            return repr(value)
        if type(value) is float:
            return repr(value) if np.isfinite(value) else f"float('{value}')"
        if isinstance(value, np.dtype) and _is_numeric(value):
            return self.noted(f"np.dtype({literals.dtype_source(value)})")
        if type(value) is np.ndarray and _is_numeric(value.dtype):
            return self.noted(literals.array_source(value))
        if isinstance(value, np.generic) and _is_numeric(value.dtype):
            return self.noted(f"{literals.array_source(np.array([value]))}[0]")
        if type(value) is list:
            return f"[{', '.join(map(self.expression, value))}]"
        if type(value) is tuple:
            return f"({''.join(f'{self.expression(item)}, ' for item in value).rstrip()})"
        if type(value) is dict:
            items = (f"{self.expression(key)}: {self.expression(value[key])}" for key in value)
            return f"{{{', '.join(items)}}}"
        return None

    def _kernel(self, value: Any) -> str | None:
        if isinstance(value, Kernel):
            return self.noted(literals.kernel_source(value))
        if isinstance(value, BoundKernel):
            return f"{self.define('kernel', value.kernel)}.bind({self.expression(value.plan)})"
        if isinstance(value, Elementwise):
            arch = f", arch={value.kernel.arch!r}" if value.kernel.arch else ""
            return self.noted(f"lk.{repr(value)[:-1]}{arch})")
        if isinstance(value, Variant):
            return self.noted(f"lk.variants({value.op!r}, {value.dtype!r})[{value.name!r}]")
        return None

    def _importable(self, value: Any) -> str | None:
        if value is Unsupported:  # All that a copied spelling would need labkit for.
            return "NotImplementedError"
        if isinstance(value, ModuleType) and _is_installed(value):
            return self._import(value.__name__)
        if found := _public_name(value):
            module, name = found
            return name if module == "builtins" else f"{self._import(module)}.{name}"
        return None

    def _function(self, value: Any) -> functions.Definition | None:
        """The source of a function, with its decorators if a library's one has wrapped it."""
        function = _own_function(value)
        node = function and functions.definition(function)
        if function is value and isinstance(node, ast.FunctionDef):
            node.decorator_list = []
        elif function is not value:
            decorators = getattr(node, "decorator_list", [])
            if not decorators or not _names_in(decorators) <= set(function.__globals__):
                return None
        return node

    def _detached(self, node: functions.Definition, value: Any) -> ast.AST:
        function = _own_function(value)
        used = functions.outside_values(function)
        decorators = _names_in(getattr(node, "decorator_list", []))
        used |= {name: function.__globals__[name] for name in decorators}
        self._import_submodules(node, used)
        renames = {name: self.define(name, one) for name, one in used.items()}
        node = functions.Detach(renames, function.__code__.co_freevars).visit(node)
        keyword_defaults = function.__kwdefaults__ or {}
        node.args.defaults = [self._node(one) for one in function.__defaults__ or ()]
        node.args.kw_defaults = [
            self._node(keyword_defaults[one.arg]) if one.arg in keyword_defaults else None
            for one in node.args.kwonlyargs
        ]
        return node

    def _node(self, value: Any) -> ast.expr:
        return ast.parse(self.expression(value), mode="eval").body

    def _import_submodules(self, node: ast.AST, used: dict[str, Any]) -> None:
        """`package.part` may work only because someone has run `import package.part`."""
        for attribute in (one for one in ast.walk(node) if isinstance(one, ast.Attribute)):
            root, _, rest = ast.unparse(attribute).partition(".")
            module = used.get(root)
            if isinstance(module, ModuleType) and f"{module.__name__}.{rest}" in sys.modules:
                self.imports.add(f"import {module.__name__}.{rest}")

    def _pickled(self, value: Any) -> str:
        """The last resort, for objects and for functions whose source is gone."""
        registered = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for name, module in list(sys.modules.items())
            if isinstance(module, ModuleType) and not _is_installed(module)
            if name == module.__name__ and name not in registered
        ]
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            data = cloudpickle.dumps(value)
        except Exception as error:  # An object's own pickling can fail in any way.
            raise ArgumentError(
                f"The implementation uses a {type(value).__name__}, which a script cannot hold "
                f"({error}). The witness itself is in the `input` column of `divergences`."
            ) from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)
        return self.noted(f"pickle.loads({literals.bytes_source(data)})")


def _import_line(module: str, name: str) -> str:
    return f"import {module}" if name == module else f"import {module} as {name}"


def _is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or floats.is_float(dtype)


def _names_in(nodes: list[ast.expr]) -> set[str]:
    return {one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name)}


def _is_installed(module: ModuleType) -> bool:
    """Whether another Python process in this environment can import the module."""
    if module.__name__ == "__main__":
        return False
    file = vars(module).get("__file__")
    is_ours = module.__name__.partition(".")[0] == "labkit"
    return is_ours or not isinstance(file, str) or _is_installed_file(file)


def _is_installed_file(file: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return in_packages or file.startswith(sysconfig.get_path("stdlib"))


def _own_function(value: Any) -> Any:
    """The Python function that `value` is, or that a library's decorator wrapped to make it."""
    if isinstance(value, FunctionType) and not _is_installed_file(value.__code__.co_filename):
        return value
    inner = inspect.unwrap(value) if callable(value) else None
    return inner if isinstance(inner, FunctionType) else None


def _public_name(value: Any) -> tuple[str, str] | None:
    """An installed module that has `value` under its own name."""
    name, home = getattr(value, "__name__", None), str(getattr(value, "__module__", ""))
    if not isinstance(name, str) or (isinstance(value, FunctionType) and home.startswith(_COPIED)):
        return None
    for module in filter(None, map(sys.modules.get, (*_PUBLIC_HOMES, home))):
        if vars(module).get(name) is value and _is_installed(module):
            return module.__name__, name
    return None
