// Files and shared memory as tensors of bytes.
#include "platform/mappings.h"

#include <set>
#include <system_error>

#include "platform/memory.h"
#include "platform/memory_lock.h"
#include "python/bind.h"

namespace penlight {
namespace {

// Once for each mapping. The memory lock guards it.
auto& mapped_files = *new std::multiset<platform::FileIdentity>;

// Bytes of an open file, which must have them. Unlike Python's mmap, it keeps no descriptor.
class Mapping {
 public:
  Mapping(int descriptor, int64_t offset, int64_t bytes, bool shared)
      : lead_(offset % platform::mapping_step()), bytes_(bytes) {
    try {
      const platform::FileStatus file = platform::status_of(descriptor);
      if (offset < 0 || bytes < 0 || bytes > file.bytes - offset)
        fail("the file has fewer than ", bytes, " bytes", offset ? " from there on" : "");
      if (bytes > 0) pages_ = platform::map_file(descriptor, offset - lead_, lead_ + bytes, shared);
      const auto lock = lock_memory();
      entry_ = mapped_files.insert(file.identity);
    } catch (const std::system_error& error) {
      fail("could not map ", bytes, " bytes of a file: ", error.code().message());
    }
  }

  Mapping(const Mapping&) = delete;
  ~Mapping() {
    const auto lock = lock_memory();
    mapped_files.erase(entry_);
  }

  char* data() const { return static_cast<char*>(pages_.get()) + lead_; }

  bool guard(int descriptor) {
    guard_ = platform::guard_mapping(descriptor, pages_.get(), lead_ + bytes_);
    return guard_ != nullptr;
  }

 private:
  int64_t lead_, bytes_;
  std::shared_ptr<void> pages_, guard_;  // the guard goes first
  std::multiset<platform::FileIdentity>::iterator entry_;
};

Array bytes_of(const std::shared_ptr<Buffer>& buffer) {
  return {{{buffer->bytes()}, {1}}, buffer, buffer->data(), DType::UInt8};
}

// The first bytes of a file, as memory that is borrowed.
Array map_file(int64_t descriptor, int64_t bytes, bool shared) {
  const auto mapping = std::make_shared<Mapping>(descriptor, 0, bytes, shared);
  if (bytes == 0) return Array::empty({0}, DType::UInt8);
  return bytes_of(std::make_shared<Buffer>(mapping->data(), bytes, mapping, false));
}

// Bytes of a file as the library's own memory. The system copies a page when it is first written.
// A file that this process could write to is read at once, unless it can be guarded.
Array map_as_copy(int64_t descriptor, int64_t offset, int64_t bytes, bool is_writable) {
  const auto mapping = std::make_shared<Mapping>(descriptor, offset, bytes, false);
  if (bytes == 0) return Array::empty({0}, DType::UInt8);
  const Array result = bytes_of(std::make_shared<Buffer>(mapping->data(), bytes, mapping));
  if (mapping->guard(descriptor) || !is_writable) return result;
  const Array own = Array::empty(result.sizes, result.dtype);
  copy(own, result);
  return own;
}

// Whether one of those two has mapped the file, and the memory is still in use.
bool is_mapped(int64_t descriptor) {
  const platform::FileIdentity file = platform::status_of(descriptor).identity;
  const auto lock = lock_memory();
  return mapped_files.contains(file);
}

Array map_shared_memory(int64_t handle, int64_t bytes) {
  if (bytes == 0) return Array::empty({0}, DType::UInt8);
  try {
    const std::shared_ptr<void> pages = platform::map_shared_memory(handle, bytes);
    return bytes_of(std::make_shared<Buffer>(pages.get(), bytes, pages, false));
  } catch (const std::system_error& error) {
    fail("could not map ", bytes, " bytes of shared memory: ", error.code().message());
  }
}

void populate(const Array& mapping) {
  platform::advise(mapping.bytes, byte_count(mapping.extent(), mapping.dtype), platform::Advice::Populate);
}

const Bindings bindings{
    bind<map_file>("map_file"),
    bind<map_as_copy>("map_as_copy"),
    bind<is_mapped>("is_mapped"),
    bind<[](int64_t bytes) { return platform::new_shared_memory(bytes); }>("new_shared_memory"),
    bind<map_shared_memory>("map_shared_memory"),
    bind<populate>("populate")};

}  // namespace
}  // namespace penlight
