"""The SQLite log and its projections."""
