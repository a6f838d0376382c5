"""SQL over a data folder or over exports, with DuckDB. Nothing here runs in the daemon."""
