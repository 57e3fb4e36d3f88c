"""One PDF page for each examinee."""
