// What Linux has beyond POSIX.
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>

#include "platform/mappings.h"
#include "platform/memory.h"
#include "platform/name.h"
#include "platform/threads.h"
#include "platform/topology.h"

namespace penlight::platform {
namespace {

size_t limit_on(int resource) {
  rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : SIZE_MAX;
}

}  // namespace

const char* name() { return "Linux"; }

int usable_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return std::thread::hardware_concurrency();
  std::vector<int64_t> processors;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &mask)) processors.push_back(processor);
  }
  return physical_cores("/sys/devices/system/cpu", processors);
}

int64_t second_level_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#else
  return 0;
#endif
}

bool has_arm_dot_products() {
#ifdef __aarch64__
  constexpr unsigned long kDotProducts = 1 << 20;  // HWCAP_ASIMDDP
  return getauxval(AT_HWCAP) & kDotProducts;
#else
  return false;
#endif
}

bool request_matrix_tiles() {
#ifdef __x86_64__
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void discard_pages(void* start, size_t bytes) noexcept { madvise(start, bytes, MADV_DONTNEED); }

void advise(void* start, size_t bytes, Advice advice) noexcept {
  constexpr int kPopulateWrite = 23;  // a wheel is built with headers older than this
  switch (advice) {
    case Advice::HugePages: madvise(start, bytes, MADV_HUGEPAGE); break;
    case Advice::SmallPages: madvise(start, bytes, MADV_NOHUGEPAGE); break;
    case Advice::Populate: madvise(start, bytes, kPopulateWrite); break;
  }
}

void trim_heap() noexcept {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

bool would_run_out(size_t more, size_t quota) {
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char text[128] = {};
  const bool was_read = read(file, text, sizeof text - 1) > 0;
  close(file);
  size_t mapped, resident, of_files, data;
  if (!was_read || std::sscanf(text, "%zu %zu %zu %*u %*u %zu", &mapped, &resident, &of_files, &data) != 4)
    return false;
  const size_t page = page_bytes(), installed = sysconf(_SC_PHYS_PAGES) * page;
  const auto passes = [&](size_t pages, size_t limit) { return pages * page + more > limit; };
  // The system takes pages of files back by itself.
  return passes(resident - of_files, quota > 0 ? std::min(quota, installed) : installed) ||
         passes(mapped, limit_on(RLIMIT_AS)) || passes(data, limit_on(RLIMIT_DATA));
}

// The size of /dev/shm does not limit it. Some builds of Python have no os.memfd_create.
int64_t new_shared_memory(size_t bytes) {
  const int descriptor = syscall(SYS_memfd_create, "penlight", MFD_CLOEXEC);
  if (descriptor >= 0 && ftruncate(descriptor, bytes) == 0) return descriptor;
  const std::system_error error(errno, std::generic_category());
  if (descriptor >= 0) close(descriptor);
  throw error;
}

}  // namespace penlight::platform
