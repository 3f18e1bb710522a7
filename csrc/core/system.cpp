#include "core/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <span>
#include <string>
#include <thread>

namespace penlight {
namespace {

constexpr size_t kStackBytes = 2 << 20;  // the default can be as little as 128 KiB
constexpr size_t kHeadroomBytes = 64 << 20;

int64_t quota_cores = 0, quota_bytes = 0;

// Leaves the last character of `text` alone.
bool read_start(const char* path, std::span<char> text) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t length = read(file, text.data(), text.size() - 1);
  close(file);
  return length > 0;
}

size_t limit_on(int resource) {
  rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : SIZE_MAX;
}

}  // namespace

void set_quotas(int64_t cores, int64_t bytes) {
  quota_cores = cores;
  quota_bytes = bytes;
}

int physical_cores(std::string_view folder, const std::vector<int64_t>& processors) {
  std::set<int64_t> first_siblings;
  for (int64_t first : processors) {
    const std::string path =
        std::string(folder) + "/cpu" + std::to_string(first) + "/topology/thread_siblings_list";
    if (char text[16] = {}; read_start(path.c_str(), text)) first = std::atoi(text);
    first_siblings.insert(first);
  }
  return first_siblings.size();
}

int default_thread_count() {
  for (const char* name : {"MKL_NUM_THREADS", "OMP_NUM_THREADS"}) {  // in PyTorch's order
    if (const char* asked = std::getenv(name); asked && std::atoi(asked) > 0) return std::atoi(asked);
  }
  int cores = std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) {
    std::vector<int64_t> processors;
    for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
      if (CPU_ISSET(processor, &mask)) processors.push_back(processor);
    }
    cores = physical_cores("/sys/devices/system/cpu", processors);
  }
#endif
  return quota_cores > 0 ? std::min<int64_t>(cores, quota_cores) : cores;
}

bool memory_is_short(size_t more) {
  char text[128] = {};
  size_t mapped, resident, of_files, data;
  if (!read_start("/proc/self/statm", text) ||
      std::sscanf(text, "%zu %zu %zu %*u %*u %zu", &mapped, &resident, &of_files, &data) != 4)
    return false;
  const size_t page = sysconf(_SC_PAGESIZE), installed = sysconf(_SC_PHYS_PAGES) * page;
  const auto is_near = [&](size_t pages, size_t limit) {
    return pages * page + more + kHeadroomBytes > limit;
  };
  // The system takes pages of files back by itself.
  return is_near(resident - of_files,
                 quota_bytes > 0 ? std::min<size_t>(quota_bytes, installed) : installed) ||
         is_near(mapped, limit_on(RLIMIT_AS)) || is_near(data, limit_on(RLIMIT_DATA));
}

bool start_thread(void* (*body)(void*), void* argument) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  sigset_t all, before;  // the thread inherits a full mask, so signals reach Python's threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const bool started = pthread_create(&thread, &attributes, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  return started;
}

}  // namespace penlight
