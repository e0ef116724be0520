"""Text to ids and masks."""
