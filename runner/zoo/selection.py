"""From what the user typed to a configuration and a list of cases."""

import dataclasses
import fnmatch
import glob
import os.path
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fusewatch.db.errors import InputError
from fusewatch.runner.config.fields import suggest
from fusewatch.runner.config.loading import CONFIG_NAME, read_config, validate_config
from fusewatch.runner.config.schema import MAX_CASES, Config
from fusewatch.runner.zoo.cases import (
    Case,
    CommandSource,
    benchmark_case,
    cases_of,
    composed,
    names_a_model,
    refuse_duplicates,
)

BUILT_IN_ZOOS = {path.stem: path for path in sorted(Path(__file__).with_name("zoos").glob("*.toml"))}


@dataclass(frozen=True)
class Selection:
    """MODEL..., --zoo, --config and -k. Relative paths start from `folder`."""

    models: Sequence[str] = ()
    zoo: str | None = None
    config_file: Path | None = None
    pattern: str | None = None
    folder: Path = Path()

    def config(self) -> Config:
        """Merges the configuration with the zoo's. A zoo file's settings win, and a built-in one's yield."""
        if self.zoo is not None and self.zoo not in BUILT_IN_ZOOS:
            return _merged(self.own_config, read_config(_zoo_file(self.zoo, self.folder)))
        if self.zoo is None and (self.models or self.configured_cases):
            return self.own_config
        return _merged(read_config(BUILT_IN_ZOOS[self.zoo or "quick"]), self.own_config)

    def cases(self) -> list[Case]:
        cases = [case for text in self.models for case in self._cases_named(text)]
        if self.zoo is not None:
            cases += _zoo_cases(_zoo_file(self.zoo, self.folder))
        elif not self.models:
            cases = self.configured_cases or _zoo_cases(BUILT_IN_ZOOS["quick"])
        refuse_duplicates(cases)
        if not cases:
            raise InputError(
                f"{self.zoo} lists no model. Add a [[model]] table with a `source`, or a [[benchmark]]."
            )
        if self.pattern is not None and not self.matching(cases):
            hint = suggest(self.pattern, (case.name for case in cases))
            raise InputError(f"-k {self.pattern!r} matches no case. {hint}")
        return self.matching(cases)

    def listed_in(self, home: Path, checkout: Path) -> list[Case] | None:
        """Returns the cases that another checkout's copy of our zoo file lists, if it has such a copy."""
        if self.models or self.zoo in BUILT_IN_ZOOS:
            return None
        ours = (self.folder / self.zoo if self.zoo else self._config_path).resolve()
        if not ours.is_relative_to(home) or not (theirs := checkout / ours.relative_to(home)).is_file():
            return None
        listed = _zoo_cases(theirs)
        return self.matching(listed) if listed else None

    @property
    def zoo_name(self) -> str | None:
        if self.zoo is not None:
            return Path(self.zoo).stem
        if self.models:
            return None
        return self._config_path.stem if self.configured_cases else "quick"

    def arguments(self, case: Case) -> tuple[list[str], list[str]]:
        """Returns the MODEL and the flags that select this case again, with the same settings."""
        if self.zoo is None or self.zoo in BUILT_IN_ZOOS:
            return [*case.selector], self.config_arguments
        if not self.config_file and not self._config_path.exists():
            return [*case.selector], ["--config", self.zoo]
        # There is only one --config, so the zoo stays a zoo.
        named = [word for word in case.selector if word in self.models]
        return named, ["--zoo", self.zoo, "-k", self._exact_patterns[case.name], *self.config_arguments]

    @property
    def config_arguments(self) -> list[str]:
        return ["--config", str(self.config_file)] if self.config_file else []

    @cached_property
    def _exact_patterns(self) -> dict[str, str]:
        return exact_patterns(case.name for case in dataclasses.replace(self, pattern=None).cases())

    @property
    def _config_path(self) -> Path:
        return self.folder / (self.config_file or CONFIG_NAME)

    @cached_property
    def own_config(self) -> Config:
        return read_config(self._config_path) if self.config_file or self._config_path.exists() else Config()

    @cached_property
    def configured_cases(self) -> list[Case]:
        return _listed_cases(self.own_config, self._config_path, ())

    @cached_property
    def _cases_by_name(self) -> dict[str, list[Case]]:
        """The configuration's names hide those of the built-in zoos."""
        by_name: dict[str, list[Case]] = {}
        for zoo in (self.configured_cases, *map(_zoo_cases, BUILT_IN_ZOOS.values())):
            hidden = set(by_name)
            for case in zoo:
                for name in {case.name, case.model_name} - hidden:
                    by_name.setdefault(name, []).append(case)
        return by_name

    def _cases_named(self, text: str) -> list[Case]:
        known = self._cases_by_name
        is_model = text in known or os.path.isfile(self.folder / text)  # noqa: PTH113
        if not is_model and (result := _one_result(self.configured_cases, composed(text))):
            return result
        name, _, model = text.partition("=")
        # Unlike Path.exists, this does not raise for a name that is too long.
        if not model or "/" in name or composed(text) in known or os.path.exists(self.folder / text):  # noqa: PTH110
            name, model = "", text
        typed = validate_config({"model": {"source": model, "name": name or None}}, "The command line")
        if listed := known.get(composed(model)):
            return [
                dataclasses.replace(
                    case, name=composed(name or case.model_name) + case.suffix, selector=(text,)
                )
                for case in listed
            ]
        if names_a_model(model) or "/" in model:
            return cases_of(typed.model[0], self.folder, (text,))
        hint = suggest(model, known)
        raise InputError(f"{model!r} is not a model file, an hf: or torch: address or a case. {hint}")

    def matching(self, cases: list[Case]) -> list[Case]:
        if self.pattern is None:
            return cases
        pattern = composed(self.pattern).lower()
        return [
            case
            for case in cases
            if pattern in case.name.lower() or fnmatch.fnmatch(case.name.lower(), pattern)
        ] or _one_result(cases, composed(self.pattern))


def apart_from_benchmarks(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Returns the cases of models, and those of benchmarks."""
    models = [case for case in cases if not isinstance(case.source, CommandSource)]
    return models, [case for case in cases if isinstance(case.source, CommandSource)]


def exact_patterns(names: Iterable[str]) -> dict[str, str]:
    """Finds for each name a -k that matches no other. Plain text also matches the names that hold it."""
    escaped = {name: glob.escape(name) for name in names}
    everything = "\n".join(escaped).lower()
    return {
        name: name
        if pattern == name and everything.count(name.lower()) == 1
        else re.sub(r"\w", r"[\g<0>]", pattern, count=1)
        for name, pattern in escaped.items()
    }


def _merged(base: Config, winner: Config) -> Config:
    settings = {key: getattr(winner, key) for key in winner.model_fields_set}
    return base.model_copy(update=settings | {"variant": base.variant | winner.variant})


def _zoo_file(zoo: str, folder: Path) -> Path:
    if zoo in BUILT_IN_ZOOS:
        return BUILT_IN_ZOOS[zoo]
    if not (folder / zoo).is_file():
        raise InputError(f"The zoo {zoo!r} is neither a file nor built in. {suggest(zoo, BUILT_IN_ZOOS)}")
    return folder / zoo


def _zoo_cases(file: Path, including: tuple[Path, ...] = ()) -> list[Case]:
    if file.resolve() in including:
        raise InputError(f"{file}: `zoo` leads back to this file.")
    return _listed_cases(read_config(file), file, including)


def _listed_cases(config: Config, file: Path, including: tuple[Path, ...]) -> list[Case]:
    cases = []
    if config.zoo is not None:
        with _blaming(f"{file}: zoo"):
            extended = _zoo_file(config.zoo, file.parent)
        cases = _zoo_cases(extended, (*including, file.resolve()))
    for number, settings in enumerate(config.model, 1):
        with _blaming(f"{file}: model[{number}].source"):
            own = cases_of(settings, file.parent, ())
        cases += [dataclasses.replace(case, selector=(case.name,)) for case in own]
        if len(cases) > MAX_CASES:
            raise InputError(f"{file} lists more than the limit of {MAX_CASES:,} cases. Split it.")
    return cases + [benchmark_case(settings, file.parent) for settings in config.benchmark]


def _one_result(cases: Iterable[Case], name: str) -> list[Case]:
    """Returns the case of BENCHMARK/RESULT, which is how a row of a benchmark is named."""
    # The configuration's `threads` give it that row again.
    name = re.sub(r"\[threads=\w+\]$", "", name)
    return [
        dataclasses.replace(
            case, name=name, source=dataclasses.replace(source, result=result), selector=(name,)
        )
        for case in cases
        if isinstance(source := case.source, CommandSource) and not source.result
        if name.startswith(f"{case.name}/") and (result := name.removeprefix(f"{case.name}/"))
    ][:1]


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error
