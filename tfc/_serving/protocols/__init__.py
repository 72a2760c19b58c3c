"""The protocols. Each only translates between its messages and the inference service."""
