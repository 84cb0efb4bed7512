"""Each fault gives the right result or a clear exception, and leaves the process usable."""
