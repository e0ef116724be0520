"""Continue a chat from the very ids that a model sampled.

extend.py   appends the reply and the next messages to the prompt's ids
bridge.py   finds what the template prints between that reply and the next
"""
