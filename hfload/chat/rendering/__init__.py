"""A request to text."""
