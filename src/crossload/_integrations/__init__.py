"""One file for each library that needs a reducer, an adapter or a repair."""
