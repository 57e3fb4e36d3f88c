"""Each examinee's measure, errors and band."""
