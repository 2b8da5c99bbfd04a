"""Reading table files, giving their columns types, and storing them."""
