"""CSV, JSON Lines and Parquet files, read in chunks."""
