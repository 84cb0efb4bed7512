"""Device meshes exist only so that imports succeed."""

from rushlight._unsupported import unsupported

DeviceMesh = unsupported("distributed.device_mesh.DeviceMesh")
init_device_mesh = unsupported("distributed.device_mesh.init_device_mesh")
