"""The caller's objects to one checked request."""
