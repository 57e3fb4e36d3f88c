"""The documents that name examinees: rosters and student pages, for any kind of study."""
