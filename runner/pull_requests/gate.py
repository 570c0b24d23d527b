"""The settings and cases that judge a pull request. They are its base's, so that it cannot loosen them."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import CONFIG_NAME
from fusewatch.runner.config.schema import Config
from fusewatch.runner.zoo.cases import Case, CommandSource, rebased
from fusewatch.runner.zoo.selection import BUILT_IN_ZOOS, Selection

MAX_CHANGES_NAMED = 12
MAX_VALUE_CHARS = 60


def describe_changes(
    base: Config, head: Config, base_cases: list[Case], head_cases: list[Case]
) -> str | None:
    """Says how the head's settings differ from the base's. The cases' paths must start from one folder."""
    # Each side uses its own set-up command, and the cases stand for the other three.
    apart = {"build", "model", "benchmark", "zoo"}
    changes = list(_differences("", base.model_dump(exclude=apart), head.model_dump(exclude=apart)))
    before, after = ({case.name: case for case in cases} for cases in (base_cases, head_cases))
    for name, case in before.items():
        if name in after:
            changes += _differences(f"{name}: ", _settings_of(case), _settings_of(after[name]))
        else:
            changes.append(f"{name} is no longer listed")
    changes += [f"{name} is added" for name in after if name not in before]
    if not changes:
        return None
    more = f"; and {len(changes) - MAX_CHANGES_NAMED} more" if len(changes) > MAX_CHANGES_NAMED else ""
    return (
        f"This pull request changes its own gate: {'; '.join(changes[:MAX_CHANGES_NAMED])}{more}. "
        "The base's cases were judged by the base's settings."
    )


def _settings_of(case: Case) -> dict[str, Any]:
    settings = case.source.settings if isinstance(case.source, CommandSource) else case.settings
    return settings.model_dump(exclude={"name"})


def _differences(prefix: str, base: dict[str, Any], head: dict[str, Any]) -> Iterator[str]:
    for key in base | head:
        before, after = base.get(key), head.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differences(f"{prefix}{key}.", before, after)
        elif before != after:
            yield f"{prefix}{key} {_shown(before)} → {_shown(after)}"


def _shown(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str).removesuffix(".0")
    return text if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}…"


@dataclass(frozen=True)
class Gate:
    config: Config
    # With paths into the user's working tree, from where they are mapped to each side.
    cases: list[Case]
    zoo: str | None
    notes: tuple[str, ...] = ()
    # False where the head's own settings had to stand in.
    is_the_bases: bool = True


def read_gate(selection: Selection, root: Path, base: Path, head: Path) -> Gate:
    """Reads the settings that judge a pull request from the checkouts `base` and `head`.

    `root` is the user's working tree.
    """
    unfiltered = dataclasses.replace(selection, pattern=None)
    after = _gate_in(unfiltered, root, head)
    after = after and dataclasses.replace(after, is_the_bases=False)
    try:
        before = _gate_in(unfiltered, root, base)
    except InputError as error:
        # Otherwise no pull request could ever mend it.
        if after is None:
            raise
        cause = str(error).replace(f"{base}/", "")
        return _noted(after, f"The base's configuration is broken, so the head's was used: {cause}")
    if before is None:
        if after is None:
            return Gate(unfiltered.config(), unfiltered.cases(), unfiltered.zoo_name)
        return _noted(after, "The base has no configuration, so this pull request's own was used.")
    if after is None:
        return _noted(before, "This pull request removes the configuration. The base's was used.")
    changes = describe_changes(before.config, after.config, before.cases, after.cases)
    return _noted(before, changes) if changes else before


def _noted(gate: Gate, note: str) -> Gate:
    return dataclasses.replace(gate, notes=(note,))


def _gate_in(selection: Selection, root: Path, checkout: Path) -> Gate | None:
    """Reads a commit's settings. Returns None if it has none of the files that they come from."""

    def there(path: Path) -> Path:
        ours = (selection.folder / path).resolve()
        return checkout / ours.relative_to(root) if ours.is_relative_to(root) else ours

    zoo_file = there(Path(selection.zoo)) if selection.zoo and selection.zoo not in BUILT_IN_ZOOS else None
    config_file = there(selection.config_file or Path(CONFIG_NAME))
    if not (zoo_file or config_file).is_file():
        return None
    theirs = Selection(
        zoo=str(zoo_file) if zoo_file else selection.zoo,
        config_file=config_file if config_file.is_file() else None,
        folder=there(Path()),
    )
    return Gate(theirs.config(), [rebased(case, checkout, root) for case in theirs.cases()], theirs.zoo_name)
