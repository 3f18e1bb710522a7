// Guards mappings with leases. Linux tells the holder of one that somebody is about to write to the file, and
// makes the writer wait, so the pages can move to the process's own memory. It grants none on another user's
// file, on one that is open for writing, and on some file systems.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <utility>

#include "platform/mappings.h"
#include "platform/memory_lock.h"
#include "platform/threads.h"

namespace penlight::platform {
namespace {

constexpr int kSignal = SIGURG;  // should it go astray, it is ignored

struct Lease {
  int descriptor;
  std::map<void*, size_t> mappings;
};

// The memory lock guards these.
auto& leases = *new std::map<FileIdentity, Lease>;
std::atomic<pid_t> watcher = 0;

void give_up(const Lease& lease) {
  fcntl(lease.descriptor, F_SETLEASE, F_UNLCK);
  close(lease.descriptor);
}

void move_to_own_memory(void* start, size_t length) {
  void* own = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (own == MAP_FAILED) return;
  std::memcpy(own, start, length);
  if (mremap(own, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) munmap(own, length);
}

void* watch(void*) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, kSignal);
  watcher = syscall(SYS_gettid);
  watcher.notify_all();
  while (true) {
    sigwaitinfo(&signals, nullptr);
    const auto lock = lock_memory();
    std::erase_if(leases, [](const auto& entry) {
      const Lease& lease = entry.second;
      if (fcntl(lease.descriptor, F_GETLEASE) == F_RDLCK) return false;
      for (const auto& [start, length] : lease.mappings) move_to_own_memory(start, length);
      give_up(lease);
      return true;
    });
  }
}

// The leases stay with the parent. A child that kept their descriptors could hold writers up after it has
// gone.
[[maybe_unused]] const bool fork_handler = on_fork(nullptr, nullptr, [] {
  for (const auto& [identity, lease] : leases) close(lease.descriptor);
  leases.clear();
  watcher = 0;
});

bool take_lease(const FileIdentity& identity, int given) {
  if (!watcher && !start_thread(watch, nullptr)) return false;
  watcher.wait(0);
  const int descriptor = fcntl(given, F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0) return false;
  const f_owner_ex owner{F_OWNER_TID, watcher};
  if (fcntl(descriptor, F_SETSIG, kSignal) < 0 || fcntl(descriptor, F_SETOWN_EX, &owner) < 0 ||
      fcntl(descriptor, F_SETLEASE, F_RDLCK) < 0) {
    close(descriptor);
    return false;
  }
  leases[identity] = {descriptor};
  return true;
}

}  // namespace

std::shared_ptr<void> guard_mapping(int descriptor, void* start, size_t length) {
  constexpr size_t kMostLeases = 128;  // each takes a descriptor
  const FileIdentity identity = status_of(descriptor).identity;
  const auto lock = lock_memory();
  if (!leases.contains(identity) && (leases.size() == kMostLeases || !take_lease(identity, descriptor)))
    return nullptr;
  leases[identity].mappings[start] = length;
  return {
      start, [identity](void* done) {
        const auto lock = lock_memory();
        const auto found = leases.find(identity);
        if (found == leases.end() || !found->second.mappings.erase(done) || !found->second.mappings.empty())
          return;
        give_up(found->second);
        leases.erase(found);
      }};
}

}  // namespace penlight::platform
