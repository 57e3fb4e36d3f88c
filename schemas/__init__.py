"""What goes in and comes out: the study file, table schemas and input errors."""
