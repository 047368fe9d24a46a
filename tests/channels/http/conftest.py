from tests.support.node import node
from tests.support.postgres import postgres_server, postgres_url

__all__ = ["node", "postgres_server", "postgres_url"]
