"""One pickler for everything that crosses to another process, and what takes the place of
what cannot.
"""
