"""The technical reports, and each kind of study's listing of its examinees."""
