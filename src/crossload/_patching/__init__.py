"""Change another library reversibly, and act around its import. It knows no library itself."""
