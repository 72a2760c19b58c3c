"""Many callers of one signature: tasks that must not block their loop, and calls run together."""
