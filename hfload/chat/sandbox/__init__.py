"""Run a stranger's Jinja template on plain data, within a budget."""
