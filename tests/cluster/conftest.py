import pytest

from tests.support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    """A dedicated PostgreSQL server, regardless of DATABASE_URL, because these tests crash it."""
    with PostgresServer() as postgres_server:
        yield postgres_server
