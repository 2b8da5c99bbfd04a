"""Which rows can stand for new data: copies, groups and time, and the split they call for."""
