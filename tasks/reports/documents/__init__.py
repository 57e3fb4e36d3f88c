"""Pages, charts and workbooks. Nothing here knows about tests or scores."""
