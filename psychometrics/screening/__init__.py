"""The statistics behind the release checks. docs/methods/release-checks.md has the method."""
