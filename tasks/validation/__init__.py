"""Stage 1: from users' files or frames to checked responses, items, banks and ratings."""
