// What Linux and macOS do in the same way.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "platform/mappings.h"
#include "platform/memory.h"
#include "platform/threads.h"

namespace penlight::platform {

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

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
  return true;
}

size_t page_bytes() { return getpagesize(); }

void* map_pages(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

void unmap_pages(void* start, size_t bytes) noexcept { munmap(start, bytes); }

FileStatus status_of(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status) < 0) throw std::system_error(errno, std::generic_category());
  return {{static_cast<uint64_t>(status.st_dev), status.st_ino}, status.st_size};
}

int64_t mapping_step() { return page_bytes(); }

std::shared_ptr<void> map_file(int descriptor, int64_t offset, size_t bytes, bool shared) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, shared ? MAP_SHARED : MAP_PRIVATE, descriptor, offset);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category());
  return {start, [bytes](void* done) { munmap(done, bytes); }};
}

std::shared_ptr<void> map_shared_memory(int64_t handle, size_t bytes) {
  if (status_of(handle).bytes < static_cast<int64_t>(bytes))  // the rest would fault when it is read
    throw std::system_error(ENXIO, std::generic_category());
  return map_file(handle, 0, bytes, true);
}

}  // namespace penlight::platform
