"""Prefect flows, the command line and the local server."""
