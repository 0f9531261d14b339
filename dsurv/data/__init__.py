"""From what users bring to checked arrays. Nothing here loads pandas."""
