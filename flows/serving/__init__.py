"""`scoreband serve`: a deployment for each study, and the loop that starts their runs."""
