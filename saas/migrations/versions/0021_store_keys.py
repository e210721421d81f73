"""API keys that are restricted to stores."""

import sqlalchemy as sa
from alembic import op

from backends.sql.types import LONG_TEXT

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("store_codes", LONG_TEXT))
