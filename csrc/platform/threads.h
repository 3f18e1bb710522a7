// Threads, forks and the cores that they run on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace penlight::platform {

constexpr size_t kStackBytes = 2 << 20;  // the default can be as little as 128 KiB

// Runs `body(argument)` on a detached thread that takes no signals, and says whether one was to be had.
bool start_thread(void* (*body)(void*), void* argument);

// Any of the three may be null. The `before` that was added last runs first. Returns true.
bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// The physical cores that this process may use. Two threads of one core gain nothing in a kernel, since they
// share its multipliers.
int usable_cores();

// Zero if the system does not say.
int64_t second_level_cache_bytes();

// Whether an Arm processor has dot products of bytes. A program cannot ask it directly.
bool has_arm_dot_products();

// Asks for the registers of Intel's AMX, for all threads, and says whether they may be used.
bool request_matrix_tiles();

}  // namespace penlight::platform
