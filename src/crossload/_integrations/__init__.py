"""Libraries whose way of running their own workers crossload changes."""
