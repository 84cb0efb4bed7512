"""Sizes are never symbolic, so each of these tests is just its condition."""

guard_or_false = guard_or_true = guard_size_oblivious = statically_known_true = bool
