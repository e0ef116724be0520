"""Read a reply into a message, and continue a rollout from its ids. Formats are learned from the template."""
