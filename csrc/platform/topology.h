// Linux's description of the processors. It is apart from the rest so that a test can give it another folder.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace penlight::platform {

// How many cores the processors are on.
int physical_cores(std::string_view folder, const std::vector<int64_t>& processors);

}  // namespace penlight::platform
