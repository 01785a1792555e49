"""Turn a preset, a YAML file and `KEY=VALUE` changes into a checked `Config`."""

import contextlib
import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from rllib_rec.config import Config
from rllib_rec.config.parsing import parse_yaml, plain_values
from rllib_rec.config.sweep import Range
from rllib_rec.errors import UserError

ConfigSource = Config | Mapping[str, Any] | str | Path | None

# A wheel carries the presets inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parents[1]
PRESET_FOLDERS = (_PACKAGE / "tune_configs", _PACKAGE.parent / "tune_configs")
# Trials that differ only in these train the same ranker.
RL_SECTIONS = {"algorithm", "env", "signals", "critic", "noise", "ddpg", "ppo", "dqn", "replay", "train"}
# The log is prepared once for each value of these, so they are searched over lists only.
SHAPE_THE_DATA = ("data.", "split.", "evaluation.", "model.dim", "env.min_likes")
# PBT hands weights from one trial to another, so it may vary only what leaves their shapes alone.
PBT_KEYS = ("noise.sigma", "noise.theta", "ddpg.tau", "ddpg.gamma", "ddpg.lr", "ppo.lr", "dqn.lr", "ranking.lr")


def presets() -> dict[str, Path]:
    return {path.stem: path for folder in PRESET_FOLDERS for path in sorted(folder.glob("*.yaml"))}


def fields(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting under its dotted key."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


FIELDS = dict(fields())
INTEGER_KEYS = {key for key, field in FIELDS.items() if field.annotation in (int, int | None)}
FLOAT_KEYS = {key for key, field in FIELDS.items() if field.annotation in (float, float | None)}


class Preset(dict[str, Any]):
    """Settings that the user did not write. One without an effect is dropped, where the user's own is rejected."""

    def __or__(self, changes: Mapping[str, Any]) -> Self:  # type: ignore[override]
        return type(self)({**self, **changes})


def value_of(config: Config, key: str) -> Any:
    value: Any = config
    for name in key.split("."):
        value = getattr(value, name)
    return value


def load_config(source: ConfigSource = None, changes: Mapping[str, Any] | None = None) -> Config:
    """Read a preset's name, a YAML file, a mapping or a `Config`, and apply `changes` by dotted key.

    Changing a key that the search varies fixes it: the search no longer varies it.
    """
    base, changed = read_layers(source, changes)
    config = _validate(base | changed)
    search = {key: _checked_values(config, key, values) for key, values in config.search.items()}
    return config.model_copy(update={"search": search})


def read_layers(source: ConfigSource, changes: Mapping[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """By dotted key: the settings of `source` that `changes` does not override, and `changes`.

    The first is a `Preset` if `source` is one, a shipped preset's name or path, or a `Config`.
    """
    if isinstance(source, str | Path):
        source = _read_yaml(source)
    elif isinstance(source, Config):
        source = Preset(source.model_dump(exclude_unset=True))
    changed = _flatten(plain_values(changes or {}, "The settings"))
    replaces_search = "search" in (changes or {})
    base = {
        key: value
        for key, value in _flatten(plain_values(source or {}, "The config")).items()
        if changed.keys().isdisjoint((key, key.removeprefix("search.")))
        and not (key.startswith("search.") and replaces_search)
    }
    # `search.KEY=null` only removes KEY from the search.
    for key in [key for key, value in changed.items() if key.startswith("search.") and value is None]:
        del changed[key]
    return Preset(base) if isinstance(source, Preset) else base, changed


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """The config of one trial: `values` filled in and nothing left to search."""
    return _validate(_flatten(config.model_dump(exclude={"search"})) | dict(values))


def parse_changes(assignments: list[str]) -> dict[str, Any]:
    """`["noise.sigma=0.4"]` becomes `{"noise.sigma": "0.4"}`. Lists, ranges and `null` are read as YAML."""
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value: write KEY=VALUE, as in noise.sigma=0.4.")
        if key.strip() in changes:
            raise UserError(f"--set {key.strip()} is given twice: keep one value.")
        is_yaml = text.startswith(("[", "{")) or text == "null"
        changes[key.strip()] = parse_yaml(text, f"--set {key}") if is_yaml else text
    return changes


def _read_yaml(source: str | Path) -> Mapping[str, Any]:
    path = Path(source).expanduser()
    if not path.is_file():
        if (name := str(source).removesuffix(".yaml")) not in presets():
            raise UserError(f"No config {source}: give a YAML file or one of {', '.join(presets())}.")
        path = presets()[name]
    content = parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(content, Mapping):
        raise UserError(f"{path} is not a config of `key: value` lines. A ratings log goes after --data.")
    return Preset(content) if any(map(path.samefile, presets().values())) else content


def _flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in _iterate_leaves(nested):
        if key in flat:
            raise UserError(f"{key} is given twice, nested and by its dotted key: keep one value.")
        flat[key] = value
    return flat


def _iterate_leaves(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. An empty section yields nothing."""
    for name, value in nested.items():
        key = f"{prefix}{name}"
        setting = key.removeprefix("search.")
        if isinstance(value, Mapping) and value and (key == "search" or setting not in FIELDS):
            yield from _iterate_leaves(value, f"{key}.")
        elif setting in FIELDS or not (value is None or isinstance(value, Mapping)):
            yield key, value
        elif not any(known.startswith(f"{setting}.") for known in FIELDS):
            _require_known(setting)


def _require_known(key: str) -> None:
    if key not in FIELDS:
        close = [known for known in FIELDS if known.endswith(f".{key}")] or difflib.get_close_matches(key, FIELDS)
        hint = f"Did you mean {close[0]}?" if close else "`rllib-rec settings` lists them all."
        raise UserError(f"Unknown setting {key}. {hint}")


def _validate(flat: Mapping[str, Any]) -> Config:
    nested: dict[str, Any] = {"search": {}}
    for key, value in flat.items():
        _require_known(key.removeprefix("search."))
        if key.startswith("search."):
            if not isinstance(value, list | tuple | Mapping):
                cause = "has no values" if value in (None, "") else f"is {value!r}"
                raise UserError(f"{key} {cause}: give a list, [0.1, 0.2], or a range, {{low: 0, high: 1}}.")
            nested["search"][key.removeprefix("search.")] = value
        elif key != "search":
            *sections, name = key.split(".")
            section = nested
            for part in sections:
                section = section.setdefault(part, {})
            section[name] = _parse_exponent(value) if key in INTEGER_KEYS else value
        elif value:
            raise UserError(f"search is {value!r}: give keys with their values, as in `noise.sigma: [0, 0.2]`.")
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[-1]
        path = ".".join(map(str, problem["loc"]))
        key = next((key for key in flat if f"{path}.".startswith(f"{key}.")), "")
        reason = problem["msg"].removeprefix("Value error, ")
        raise UserError(f"{key} cannot be {flat[key]!r:.200}: {reason}." if key else f"{reason}.") from None


def _parse_exponent(value: Any) -> Any:
    """Pydantic takes the float 1e5 for an integer, but not the text `1e5`."""
    if isinstance(value, str) and "e" in value.lower():
        with contextlib.suppress(ValueError):
            return float(value)
    return value


def _checked_values(config: Config, key: str, values: list[Any] | Range) -> list[Any] | Range:
    """The values to search, typed as the setting is."""
    shared = key.startswith(("data.", "sweep.", "resources.", "search")) and key != "data.like_above"
    if shared:
        raise UserError(f"{key} is shared by all trials and cannot be searched: run one sweep for each value.")
    if config.sweep.scheduler == "pbt" and key not in PBT_KEYS:
        raise UserError(f"PBT cannot change {key} in a running trial: search only {', '.join(PBT_KEYS)}.")
    if (config.sweep.scheduler, config.sweep.searcher) == ("pbt", "optuna"):
        raise UserError("PBT does its own searching: set sweep.searcher to random or grid.")
    if key == "seed" and config.sweep.seeds > 1:
        raise UserError("Both search.seed and sweep.seeds repeat trials: set sweep.seeds=1 or drop search.seed.")
    if isinstance(values, Range):
        if key not in INTEGER_KEYS | FLOAT_KEYS:
            raise UserError(f"search.{key} is a range, which only a numeric setting takes: list its values.")
        if config.sweep.searcher == "grid" or key.startswith(SHAPE_THE_DATA) or key == "seed":
            raise UserError(
                f"search.{key} is a range. A grid, and a key that shapes the data, needs a list; "
                "otherwise set sweep.searcher to random or optuna."
            )
        for end in (values.low, values.high):
            with_values(config, {key: end})
        return values
    if not values:
        raise UserError(f"search.{key} is empty: list at least one value.")
    typed = [value_of(with_values(config, {key: value}), key) for value in values]
    return [value for position, value in enumerate(typed) if value not in typed[:position]]
