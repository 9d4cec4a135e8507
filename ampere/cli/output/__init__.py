"""What commands print, and how they ask at the keyboard."""
