"""A device has one stream of work. These exist only so that imports succeed."""

from rushlight._unsupported import unsupported

Event = unsupported("cuda.Event")
Stream = unsupported("cuda.Stream")
StreamContext = unsupported("cuda.StreamContext")
current_stream = unsupported("cuda.current_stream")
default_stream = unsupported("cuda.default_stream")
stream = unsupported("cuda.stream")
