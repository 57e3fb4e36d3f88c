"""One examinee's result, step by step, from a run's folder."""
