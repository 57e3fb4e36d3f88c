"""What the ratings say about the raters and tasks: agreement, G and D studies."""
