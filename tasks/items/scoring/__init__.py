"""Each examinee's score and band, chunk by chunk, and the composite."""
