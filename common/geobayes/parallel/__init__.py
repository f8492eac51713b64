"""Rank groups, distributed vectors, keyed random streams and shared failure."""
