"""Rows in, rows out: columns from any source, the loop that scores them, and their files."""
