"""Continue a chat from the very ids that a model sampled.

extend.py        appends the reply and the next messages to the prompt's ids
bridge.py        finds what the template prints between that reply and the next
remembering.py   `Rollouts`: knows a reply that a client sends back, and so extends for a client that sends only text
record.py        writes the replies of a server to a file, and reads rollouts back from it
"""
