"""Finding a checkpoint's files, and reading what they list. No library is needed."""
