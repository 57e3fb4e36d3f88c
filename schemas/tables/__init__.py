"""A pandera schema for each table in and out, and how they are checked."""
