"""Everything that knows about torch. No layer below this one imports it."""
