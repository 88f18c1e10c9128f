"""The ledger's Alembic revisions, one file each."""
