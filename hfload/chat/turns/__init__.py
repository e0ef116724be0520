"""Where each turn starts and stops."""
