#pragma once

// Nothing ends the driver's own waits early. These ask it again and again instead, so Ctrl-C can.

#include "rushlight/backends/cuda/driver.h"

namespace rushlight::cuda {

/// False if a query says that the work is not finished. Raises for any other failure.
bool is_ready(Status status, std::string_view doing);

void await_event(const Driver& calls, Handle event);
/// Waits for the work that the stream has now.
void await_stream(const Driver& calls, Handle stream);

}  // namespace rushlight::cuda
