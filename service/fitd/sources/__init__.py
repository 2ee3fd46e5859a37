"""Parquet files that may be larger than memory, fitted here or on a Dask cluster."""
