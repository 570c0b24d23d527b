from contextlib import closing

import pytest
from sqlalchemy import text

from fusewatch.db import Database
from fusewatch.db.engines import Connections, parse_address
from support.postgres import postgres_server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.integration)])
def address(request, tmp_path):
    """Of a database with nothing in it, on each engine."""
    if request.param == "sqlite":
        return str(tmp_path / "results.db")
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def db(address):
    with Database(address) as database:
        yield database


@pytest.fixture
def connections(address):
    with closing(Connections(parse_address(address))) as opened:
        yield opened


@pytest.fixture
def sql(connections):
    """Runs a statement behind the back of `Database`."""

    def execute(statement):
        with connections.writing() as connection:
            result = connection.execute(text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None

    return execute
