// One lock guards the pages, the kept blocks and the prepared forms. Each of them frees memory of the others,
// and a fork must hold them all, so with several locks there would be an order to get wrong.
#pragma once

#include <cstdint>
#include <mutex>

namespace penlight {

// How many forks lie between the process that loaded the library and this one.
inline constinit uint32_t forks_behind = 0;

// A thread may take it again while it holds it.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_memory();

}  // namespace penlight
