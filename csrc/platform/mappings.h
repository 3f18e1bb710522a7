// Files and shared memory in the address space. A failure throws std::system_error.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace penlight::platform {

struct FileIdentity {
  uint64_t device, number;
  auto operator<=>(const FileIdentity&) const = default;
};

struct FileStatus {
  FileIdentity identity;
  int64_t bytes;
};

FileStatus status_of(int descriptor);

// What the offset of a mapping is a multiple of.
int64_t mapping_step();

// The mapping lasts as long as the result, and does not depend on the descriptor.
std::shared_ptr<void> map_file(int descriptor, int64_t offset, size_t bytes, bool shared);

// Keeps a private mapping from changing, or vanishing, when somebody writes to its file, and lets the writer
// go on. The result must end before the mapping. It is null where the system cannot do that.
std::shared_ptr<void> guard_mapping(int descriptor, void* start, size_t bytes);

// Shared memory has no name, and is known by a handle: a descriptor, or on Windows that of a section.
int64_t new_shared_memory(size_t bytes);
std::shared_ptr<void> map_shared_memory(int64_t handle, size_t bytes);

}  // namespace penlight::platform
