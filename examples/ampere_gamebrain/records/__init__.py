"""The read models, and the files and reports that are made from them."""
