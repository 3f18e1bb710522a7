// Which system's code this was built with. Each header here is implemented in linux/, posix/ or windows/.
#pragma once

namespace penlight::platform {

// "Linux", "Darwin" or "Windows".
const char* name();

}  // namespace penlight::platform
