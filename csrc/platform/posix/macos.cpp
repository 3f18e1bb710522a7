// macOS, with nothing but POSIX and sysctl. So it builds on Linux too, and is tested there.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <cerrno>
#include <random>
#include <string>
#include <system_error>
#include <thread>

#include "platform/mappings.h"
#include "platform/memory.h"
#include "platform/name.h"
#include "platform/threads.h"

namespace penlight::platform {
namespace {

// Zero if there is no such number.
int64_t system_number([[maybe_unused]] const char* name) {
  int64_t value = 0;  // a narrower one fills its low bytes
#ifdef __APPLE__
  size_t bytes = sizeof value;
  if (sysctlbyname(name, &value, &bytes, nullptr, 0) != 0) return 0;
#endif
  return value;
}

}  // namespace

const char* name() { return "Darwin"; }

// A chunk on an efficiency core would keep the others waiting.
int usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    if (const int64_t cores = system_number(name); cores > 0) return cores;
  }
  return std::thread::hardware_concurrency();
}

int64_t second_level_cache_bytes() { return system_number("hw.l2cachesize"); }

bool has_arm_dot_products() { return system_number("hw.optional.arm.FEAT_DotProd"); }

bool request_matrix_tiles() { return false; }

// macOS keeps the pages after MADV_DONTNEED.
void discard_pages(void* start, size_t bytes) noexcept {
  mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

void advise(void*, size_t, Advice) noexcept {}

void trim_heap() noexcept {}

bool would_run_out(size_t, size_t) {
  constexpr int64_t kNoPressure = 1;
  return system_number("kern.memorystatus_vm_pressure_level") > kNoPressure;
}

std::shared_ptr<void> guard_mapping(int, void*, size_t) { return nullptr; }

// A name may have 31 characters, and the size can be set only once.
int64_t new_shared_memory(size_t bytes) {
  std::random_device random;
  std::string name;
  int descriptor;
  do {
    name = "/penlight-" + std::to_string(random()) + std::to_string(random());
    descriptor = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  shm_unlink(name.c_str());
  if (ftruncate(descriptor, bytes) == 0) return descriptor;
  const std::system_error error(errno, std::generic_category());
  close(descriptor);
  throw error;
}

}  // namespace penlight::platform
