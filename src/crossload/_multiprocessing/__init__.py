"""`Process`, `Pool`, `ProcessPoolExecutor` and `crossload.get_context`."""
