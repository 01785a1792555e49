"""A mypy plugin that drops the shape-specific overloads of `ndarray.__getitem__`.

mypy infers a subscript once for each overload, so with NumPy's 63 a nested `a[b[c[d]]]` takes minutes. Our annotations
give no shapes, and the overloads that remain cover every kind of index.
"""

from collections.abc import Callable

from mypy.nodes import Decorator, OverloadedFuncDef
from mypy.plugin import ClassDefContext, Plugin


def drop_shape_overloads(context: ClassDefContext) -> None:
    for statement in context.cls.defs.body:
        if isinstance(statement, OverloadedFuncDef) and statement.name == "__getitem__":
            # Exactly the shape-specific overloads have type parameters.
            overloads = [item for item in statement.items if isinstance(item, Decorator) and not item.func.type_args]
            statement.items, statement.unanalyzed_items = [*overloads], [*overloads]


class NumPyPlugin(Plugin):
    def get_customize_class_mro_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        """Of the hooks for a class, this one runs before its methods are analyzed."""
        return drop_shape_overloads if fullname == "numpy.ndarray" else None


def plugin(version: str) -> type[Plugin]:
    return NumPyPlugin
