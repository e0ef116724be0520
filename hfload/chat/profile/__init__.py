"""All that is learned from a template, by rendering sample chats."""
