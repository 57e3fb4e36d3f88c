"""The stages of a run: thin Prefect tasks over Polars frames."""
