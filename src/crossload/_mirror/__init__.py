"""Give a fresh interpreter the state that a forked one would have, without running the script.

The mirror compares and carries; it never replays the script's statements.
"""
