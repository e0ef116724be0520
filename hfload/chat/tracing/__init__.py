"""Which characters the caller supplied."""
