"""Ops that take functions."""
