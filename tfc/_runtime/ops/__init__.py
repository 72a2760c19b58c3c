"""The op registry, and the one caller of ops that graphs and eager execution share."""
