"""Chats: rendering, adapting, escaping, masks and truncation. Nothing here knows a particular model."""
