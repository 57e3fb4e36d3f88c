"""The content-addressed cache, and `@cached_task`, which makes a function a Prefect task.

Only `task.py` imports Prefect, so that commands which run no task start quickly.
"""
