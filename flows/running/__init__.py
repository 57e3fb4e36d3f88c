"""What runs any study: the engine, the Dask cluster, progress and artifacts."""
