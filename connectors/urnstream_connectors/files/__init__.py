"""CSV, JSON Lines and Parquet, on disk or on the standard streams."""
