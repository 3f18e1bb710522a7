#include "core/prepared.h"

#include <optional>
#include <utility>
#include <vector>

#include "core/system.h"
#include "platform/memory_lock.h"

namespace penlight {
namespace {

// The allocator's rounding adds up to an eighth, and the sum stays under 24 MB.
constexpr int64_t kMostBytes = 20 << 20;
constexpr size_t kMostFormsPerBuffer = 64;  // a flat recurrent network has all its weights in one
// A form that goes unused for this many requests makes room for others.
constexpr int64_t kRequestsPerReview = 4096;

struct Entry {
  Form form;
  Geometry geometry;
  const char* start;
  DType dtype;
  Prepared memory = nullptr;  // null for a form that was asked for, but not made
  std::optional<bool> answer = {};
  bool is_used = true;  // since the last review
};

// The memory lock guards these, and every PreparedForms.
int64_t kept_bytes = 0, requests = 0;
bool was_short = false;                            // since the last review
auto& keepers = *new std::vector<PreparedForms*>;  // tensors may outlive static destructors

}  // namespace

struct PreparedForms {
  explicit PreparedForms(uint64_t writes) : writes(writes) {}

  ~PreparedForms() {
    if (!is_listed) return;
    const auto lock = lock_memory();
    for (Entry& entry : entries) drop(entry);
    std::erase(keepers, this);
  }

  void keep(Entry& entry, const Prepared& memory) {
    if (!is_listed) keepers.push_back(this);
    is_listed = true;
    entry.memory = memory;
    kept_bytes += memory->span().size();
  }

  static void drop(Entry& entry) {
    if (entry.memory) kept_bytes -= entry.memory->span().size();
    entry.memory = nullptr;
  }

  const uint64_t writes;
  std::vector<Entry> entries;
  bool is_listed = false;
};

namespace {

// The weight's entry, if it can have one, and whether it was there before. A reference lasts while the memory
// lock is held. There is none if the buffer has been written since it counted `writes`.
std::pair<Entry*, bool> find_entry(const Array& weight, const Form& form, uint64_t writes) {
  std::shared_ptr<PreparedForms>& forms = weight.buffer->prepared;
  if (weight.buffer->is_exposed() || weight.buffer->writes() != writes) {
    forms.reset();
    return {nullptr, false};
  }
  if (!forms || forms->writes != writes) forms = std::make_shared<PreparedForms>(writes);
  for (Entry& entry : forms->entries) {
    if (entry.start == weight.bytes && entry.form == form && entry.dtype == weight.dtype &&
        entry.geometry.same_layout(weight)) {
      entry.is_used = true;
      return {&entry, true};
    }
  }
  if (forms->entries.size() == kMostFormsPerBuffer) return {nullptr, false};
  return {&forms->entries.emplace_back(Entry{form, weight, weight.bytes, weight.dtype}), false};
}

void review() {
  was_short = memory_is_short(0);
  for (PreparedForms* forms : keepers) {
    for (Entry& entry : forms->entries) {
      if (!std::exchange(entry.is_used, false) || was_short) PreparedForms::drop(entry);
    }
  }
}

}  // namespace

Prepared prepared(const Array& weight, const Form& form, int64_t bytes,
                  const std::function<void(std::byte*)>& fill) {
  const uint64_t writes = weight.buffer->writes();
  auto lock = lock_memory();
  if (++requests % kRequestsPerReview == 0) review();
  const auto [entry, seen] = find_entry(weight, form, writes);
  if (entry && entry->memory) return entry->memory;
  // A weight in training changes after every use or two, so only one that comes back unchanged is kept.
  if (!seen || weight.buffer->is_inherited() || kept_bytes + bytes > kMostBytes) return nullptr;
  if (was_short || (was_short = memory_is_short(bytes))) return nullptr;
  lock.unlock();
  auto memory = std::make_shared<Scratch<std::byte>>(bytes);
  fill(memory->data());
  lock.lock();
  Entry* home = find_entry(weight, form, writes).first;
  if (home && !home->memory && kept_bytes + bytes <= kMostBytes) weight.buffer->prepared->keep(*home, memory);
  return memory;
}

bool remembered(const Array& weight, const Form& form, const std::function<bool()>& test) {
  const uint64_t writes = weight.buffer->writes();
  auto lock = lock_memory();
  if (const Entry* entry = find_entry(weight, form, writes).first; entry && entry->answer)
    return *entry->answer;
  lock.unlock();
  const bool answer = test();
  lock.lock();
  if (Entry* home = find_entry(weight, form, writes).first) home->answer = answer;
  return answer;
}

void drop_prepared_forms() {
  const auto lock = lock_memory();
  for (PreparedForms* forms : keepers) {
    for (Entry& entry : forms->entries) PreparedForms::drop(entry);
  }
}

}  // namespace penlight
