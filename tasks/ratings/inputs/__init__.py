"""Reading and checking the ratings, the anchors, the model and the design."""
