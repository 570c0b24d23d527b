"""What the user asked for: cases, and the flags that override the configuration."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewatch.db.errors import InputError
from fusewatch.runner.config.loading import validate_config
from fusewatch.runner.config.schema import Config
from fusewatch.runner.measure.plan import Dims
from fusewatch.runner.zoo.cases import Case
from fusewatch.runner.zoo.selection import Selection

_FLAG = re.compile(r"\s*(.+?)\s*=\s*(\d{1,12}(?:\s*,\s*\d{1,12})*)\s*")


@dataclass(frozen=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    threshold: float | str | None = None
    budget: float | None = None
    threads: int | str | None = None
    dims: Dims = field(default_factory=dict)

    def config(self) -> Config:
        return self.override(self.selection.config())

    def override(self, config: Config) -> Config:
        flags = validate_config(self._flags, "The command line")
        return config.model_copy(update={key: getattr(flags, key) for key in self._flags})

    def command(self, *words: str) -> str:
        """A command line with the same flags and configuration. It names no zoo."""
        return self._line(*words, *self.selection.config_arguments)

    def command_for(self, case: Case, name: str, *words: str) -> str:
        """One that measures only this case, with the same settings."""
        model, settings = self.selection.arguments(case)
        return self._line(name, *model, *words, *settings)

    def _line(self, *words: str) -> str:
        flags = [
            word for key, value in self._flags.items() for word in (f"--{key}", str(value).removesuffix(".0"))
        ]
        for dim, sizes in self.dims.items():
            flags += ["--dim", f"{dim}={','.join(map(str, sizes))}"]
        return shlex.join(["fusewatch", *words, *flags])

    @property
    def _flags(self) -> dict[str, float | str]:
        flags = {"threshold": self.threshold, "budget": self.budget, "threads": self.threads}
        return {key: value for key, value in flags.items() if value is not None}


def parse_dims(flags: Sequence[str] | None) -> Dims:
    dims: dict[str, list[int]] = {}
    for flag in flags or ():
        if not (found := _FLAG.fullmatch(flag)) or re.search(r"=\s*\d+\s*,", found[1]):
            raise InputError(
                f"--dim takes NAME=SIZE[,SIZE...], such as sequence=32,128, once for each name, not {flag!r}."
            )
        dims.setdefault(found[1], []).extend(map(int, found[2].split(",")))
    return dims
