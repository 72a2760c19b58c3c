"""All that needs no library: protos, descriptions, checkpoint files, dtypes and the cache."""
