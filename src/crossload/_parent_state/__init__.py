"""What fork would inherit, packed in the parent and taken on by a fresh worker."""
