"""The timeout of a process group that is given none."""

from rushlight.distributed._world import default_pg_timeout as default_pg_timeout
