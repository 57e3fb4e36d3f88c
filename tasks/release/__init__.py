"""The release gate, and the checks that item tests and rated assessments share."""
