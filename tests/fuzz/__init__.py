"""Seeded fuzzers. docs/testing.md says how to run them."""
