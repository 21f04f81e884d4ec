"""Multiple instance learning: a slide is a bag of tiles, and only the bag has a label."""
