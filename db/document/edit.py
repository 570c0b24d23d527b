"""Repairs of history, and what they add up to."""

from collections.abc import Iterable
from typing import Literal

from pydantic import AwareDatetime

from fusewatch.db.document.base import Record


class Edit(Record):
    action: Literal["rename", "exclude", "include"]
    # A case for `rename`, and else a run.
    subject: str
    new_name: str | None = None
    at: AwareDatetime


class Repairs:
    def __init__(self, edits: Iterable[Edit]) -> None:
        self.excluded: set[str] = set()
        # The runs that were ever excluded, whether or not they are now.
        self.edited: set[str] = set()
        self._renamed: dict[str, str] = {}
        for edit in sorted(edits, key=lambda edit: edit.at):
            self.apply(edit)

    def apply(self, edit: Edit) -> None:
        if edit.action == "exclude":
            self.excluded.add(edit.subject)
            self.edited.add(edit.subject)
        elif edit.action == "include":
            self.excluded.discard(edit.subject)
        else:
            self._rename(edit.subject, edit.new_name or edit.subject)

    def name_of(self, case: str) -> str:
        """The name that the case has now."""
        while case in self._renamed:
            case = self._renamed[case]
        return case

    def names_of(self, case: str) -> set[str]:
        """Every name that the case has had."""
        now = self.name_of(case)
        return {now, *(name for name in self._renamed if self.name_of(name) == now)}

    def _rename(self, old: str, new: str) -> None:
        self._renamed.pop(old, None)
        if self.name_of(new) == old:
            # The case takes an earlier name again.
            self._renamed.pop(new, None)
        if new != old:
            self._renamed[old] = new
