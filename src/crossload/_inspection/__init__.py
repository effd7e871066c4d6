"""Look at the user's objects, modules and script without running any of their code."""
