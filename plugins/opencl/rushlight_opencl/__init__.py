"""The device `opencl` for rushlight, which finds this package by its entry point."""

from pathlib import Path

library = Path(__file__).with_name("librushlight_opencl.so")
