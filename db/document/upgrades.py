"""Recovers keys from documents of the first release, which held some facts only in their sentences.

The migration and the import of such documents share this. The wording is that release's, and is frozen.
"""

import shlex

_STEPS = {
    "cannot be read or fed": "preparing",
    "failed while starting": "starting",
    "failed while transforming the model": "transforming",
    "failed while compiling": "compiling",
    "failed while fusing": "fusing",
    "failed while running": "running",
}
_SIDE_FLAGS = ("--variants", "--variant", "--old", "--new", "--build")
_KNOWN_WITHOUT_EXCUSE = ("The old side is out alike.", "Both builds fail alike.")


def failed_step(failure: str) -> str | None:
    return _STEPS.get(failure.partition(":")[0])


def zoo_and_filter(zoo: str) -> tuple[str, str | None]:
    name, _, pattern = zoo.partition(" -k ")
    return name, pattern or None


def is_excused(accuracy: str, message: str | None) -> bool:
    return accuracy == "known" and message is not None and not message.startswith(_KNOWN_WITHOUT_EXCUSE)


def arguments(reproduce: str, between: str) -> list[str]:
    try:
        _, command, *words = shlex.split(reproduce)
    except ValueError:
        return []
    if command not in ("run", "compare") or between == "models":
        return []
    kept, rest = [], iter(words)
    for word in rest:
        value = [next(rest, "")] if word.startswith("-") else []
        if word not in _SIDE_FLAGS:
            kept += [word, *value]
    return kept
