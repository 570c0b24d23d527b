"""Every case by name, which the search box of each page leads to."""

from collections import defaultdict
from typing import NamedTuple

from fusewatch.app.dashboard.site import Page, Query, Site
from fusewatch.app.tables import text


class Entry(NamedTuple):
    name: str
    batches: list[int | None]
    variants: list[str]
    former_names: list[str]


def read_entries(site: Site) -> list[Entry]:
    with site.database.reading_history() as reader:
        named = defaultdict(list)
        for series in reader.series.values():
            named[reader.repairs.name_of(series.case)].append(series)
    return [
        Entry(
            name,
            [*sorted({each.batch for each in own if each.batch is not None})] or [None],
            sorted({each.variant for each in own}),
            sorted({each.case for each in own} - {name}),
        )
        for name, own in sorted(named.items(), key=lambda item: item[0].casefold())
    ]


def addresses(site: Site) -> dict[str, str]:
    """Maps each name that a case has had to the case's page."""
    return {
        text.inert(name): site.case_address(entry.name, entry.batches[0])
        for entry in read_entries(site)
        for name in (entry.name, *entry.former_names)
    }


def page(site: Site, query: Query) -> Page:
    return site.page("cases", "Cases", entries=read_entries(site))
