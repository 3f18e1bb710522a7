#include "core/prepared.h"

#include <pthread.h>

#include <mutex>
#include <vector>

namespace penlight {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 30;
constexpr size_t kMostFormsPerBuffer = 64;  // a flat recurrent network has all its weights in one

std::atomic<int64_t> kept_bytes{0};

std::mutex& cache_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int handlers =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

struct Entry {
  Form form;
  Geometry geometry;
  const char* start;
  DType dtype;
  Prepared memory;  // null for a form that was asked for, but not made
};

}  // namespace

struct PreparedForms {
  uint64_t writes;
  std::vector<Entry> entries;
  int64_t bytes = 0;
  ~PreparedForms() { kept_bytes -= bytes; }
};

namespace {

// The weight's entry, if there is room for one, and whether it was there before. The mutex must be held.
std::pair<Entry*, bool> find_entry(const Array& weight, const Form& form) {
  std::shared_ptr<PreparedForms>& forms = weight.buffer->prepared;
  if (weight.buffer->is_exposed()) {
    forms.reset();
    return {nullptr, false};
  }
  if (!forms || forms->writes != weight.buffer->writes()) {
    forms = std::make_shared<PreparedForms>();
    forms->writes = weight.buffer->writes();
  }
  for (Entry& entry : forms->entries) {
    if (entry.start == weight.bytes && entry.form == form && entry.dtype == weight.dtype &&
        entry.geometry.same_layout(weight)) {
      return {&entry, true};
    }
  }
  if (forms->entries.size() == kMostFormsPerBuffer) return {nullptr, false};
  return {&forms->entries.emplace_back(Entry{form, weight, weight.bytes, weight.dtype, nullptr}), false};
}

Prepared find_or_make(const Array& weight, const Form& form, int64_t bytes,
                      const std::function<void(std::byte*)>& fill, bool needed) {
  const uint64_t writes = weight.buffer->writes();
  std::unique_lock lock(cache_mutex());
  const auto [entry, seen] = find_entry(weight, form);
  if (entry && entry->memory) return entry->memory;
  // A weight in training changes after every use or two, so only one that comes back unchanged is kept.
  const bool keep = seen && kept_bytes + bytes <= kMostBytes;
  lock.unlock();
  if (!keep && !needed) return nullptr;
  auto memory = std::make_shared<Scratch<std::byte>>(bytes);
  fill(memory->data());
  if (!keep) return memory;
  lock.lock();
  Entry* home = find_entry(weight, form).first;
  if (home && !home->memory && weight.buffer->prepared->writes == writes) {
    home->memory = memory;
    weight.buffer->prepared->bytes += bytes;
    kept_bytes += bytes;
  }
  return memory;
}

}  // namespace

Prepared prepared(const Array& weight, const Form& form, int64_t bytes,
                  const std::function<void(std::byte*)>& fill) {
  return find_or_make(weight, form, bytes, fill, true);
}

Prepared prepared_if_reused(const Array& weight, const Form& form, int64_t bytes,
                            const std::function<void(std::byte*)>& fill) {
  return find_or_make(weight, form, bytes, fill, false);
}

}  // namespace penlight
