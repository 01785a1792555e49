"""Find an encoder, algorithm, user model or baseline by its name."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from rllib_rec.errors import UserError


def member(name: str, built_in: Mapping[str, str]) -> Any:
    """`built_in` maps short names to `module:Class`, which is also how one from outside the package is named."""
    if built_in and name not in built_in and ":" not in name:
        raise UserError(f"There is no {name}. Choose from {', '.join(built_in)}, or name your own as module:Class.")
    try:
        return pkgutil.resolve_name(built_in.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import {name} ({error}): write module:name, with the module on PYTHONPATH.") from None
