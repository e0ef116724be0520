"""Base tokenizers: text to ids and back, on three engines."""
