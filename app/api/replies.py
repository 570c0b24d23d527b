"""The replies that both the server and the client know."""

from pydantic import BaseModel


class Receipt(BaseModel):
    run: str
    new_rows: int
    known_rows: int
    # Always 0 from this release, which refuses an upload rather than leave a row out.
    differing_rows: int = 0
    new_alerts: list[str]
    recovered_alerts: list[str]


class Refusal(BaseModel):
    error: str
