"""Following a plant that changes: what is forgotten, what is held, and what is kept out."""
