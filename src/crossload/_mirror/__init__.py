"""Give a fresh interpreter the state that a forked one would have, starting from what stock spawn
has.

The worker runs the top level of a guarded script, less its effects. The mirror only adds to that.
"""
