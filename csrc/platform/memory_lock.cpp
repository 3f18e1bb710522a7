#include "platform/memory_lock.h"

#include <new>

#include "platform/threads.h"

namespace penlight {
namespace {

std::recursive_mutex& mutex = *new std::recursive_mutex;  // tensors may outlive static destructors

void enter_child() {
  new (&mutex) std::recursive_mutex;  // the thread that locked it has another identity here
  ++forks_behind;
}

[[maybe_unused]] const bool fork_handlers =
    platform::on_fork([] { mutex.lock(); }, [] { mutex.unlock(); }, enter_child);

}  // namespace

std::unique_lock<std::recursive_mutex> lock_memory() { return std::unique_lock(mutex); }

}  // namespace penlight
