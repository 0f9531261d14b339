"""From what users bring to checked arrays. Importing it never loads pandas."""
