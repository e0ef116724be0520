"""transformers' interface, for a one-line switch."""
