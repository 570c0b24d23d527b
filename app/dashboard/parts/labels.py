"""Names in lists and tables that have no Batch column."""

from fusewatch.app.tables import text
from fusewatch.db.document import Comparison
from fusewatch.db.queries.history import Series


def case_name(of: Comparison | Series) -> str:
    return text.inert(of.case) + ("" if of.batch in (None, 1) else f" (batch {of.batch})")
