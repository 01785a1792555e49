"""Settings from YAML or from Python as plain values of a bounded size."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import yaml

from rllib_rec.errors import UserError

MAX_DEPTH = 12
MAX_VALUES = 100_000


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to type, as YAML would read the id 007 as 7 and 1e-3 as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if repeated := [key for key, count in keys.items() if count > 1]:
            raise yaml.YAMLError(f"`{repeated[0]}` is given twice")
        return super().construct_mapping(node, deep)


for _type in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_type}", lambda loader, node: node.value)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        loader = _TextLoader(text)
        # Measured before it is built, as merges with `<<` multiply while they are.
        _require_small(node := loader.get_single_node(), origin)
        return node and loader.construct_document(node)
    except RecursionError:
        raise UserError(f"{origin} is nested more than {MAX_DEPTH} deep, which no setting needs.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def _require_small(given: Any, origin: str) -> None:
    """Aliases can make a few lines hold themselves, or billions of values."""
    level, values = [given], 0
    for _ in range(2 * MAX_DEPTH):  # A YAML mapping is two levels: its pairs, and their members.
        inner: list[Any] = []
        for each in level:
            each = each.value if isinstance(each, yaml.Node) else each
            inner += each.values() if isinstance(each, Mapping) else each if isinstance(each, list | tuple) else ()
            if values + len(inner) > MAX_VALUES:
                raise UserError(f"{origin} holds more than {MAX_VALUES:,} values, counting each use of an alias.")
        level, values = inner, values + len(inner)
    if level:
        raise UserError(f"{origin} holds itself, or is nested more than {MAX_DEPTH} deep, which no setting needs.")


def plain_values(settings: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """With paths as text, and ranges and NumPy's and pandas's values as lists and numbers."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple | range):
            return [plain(each) for each in value]
        return value.tolist() if hasattr(type(value), "tolist") else value

    _require_small(settings, origin)
    return plain(settings)
