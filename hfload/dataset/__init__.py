"""Tokenize whole datasets: on every core of one machine, or as a batch function for datasets and Ray."""
