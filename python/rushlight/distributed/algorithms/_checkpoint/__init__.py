"""Activation checkpoints as modules."""
