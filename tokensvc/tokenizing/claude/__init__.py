"""Claude counts equal to ctok's, from its vocabulary and character tables, without its loops over each character.

These modules read ctok's internals, so its minor version is pinned. ctok needs Python 3.12: import them late.
"""
