"""Models by name: hosted ones in their wire formats, and embedded ones in this process."""
