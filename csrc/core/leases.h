// Keeps private mappings of a file from changing, or vanishing, when somebody writes to the file. Linux tells
// the holder of a lease first, and makes the writer wait, so the pages can move to the process's own memory.
#pragma once

#include <cstddef>
#include <memory>

namespace penlight {

// The mapping is guarded while the result lives, which must end before it is unmapped. Null if the system
// grants no lease: on another user's file, on one that is open for writing, and on some file systems.
std::shared_ptr<void> guard_mapping(int descriptor, void* start, size_t length);

}  // namespace penlight
