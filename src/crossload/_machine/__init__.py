"""What this machine allows, and how a job is made to fit it."""
