"""What code that may be traced asks about sizes."""
