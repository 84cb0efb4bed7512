#include "rushlight/runtime/discrete_memory.h"

#include "rushlight/runtime/backend.h"

namespace rushlight::runtime {

DiscreteMemory& discrete_memory(Device device) {
  auto* memory = dynamic_cast<DiscreteMemory*>(&backend(resolve(device)));
  if (memory == nullptr) fail<ValueError>("the device {} has no memory of its own", device);
  return *memory;
}

}  // namespace rushlight::runtime
