#include "kernels/indexing/ranking.h"

#include <bit>
#include <span>
#include <utility>

#include "core/buffer.h"
#include "core/thread_pool.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 12;
constexpr int64_t kLeastForRadix = 64;
constexpr int64_t kBlock = 32;

struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

// An unsigned number that ranks as the value does.
template <class T>
auto key_of(T value) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr int kTopBit = 8 * sizeof(T) - 1;
  const Key bits = std::bit_cast<Key>(value + T{0});  // the addition makes the two zeros equal
  if constexpr (std::is_integral_v<T>) return bits ^ Key{1} << kTopBit;
  return (bits ^ (-(bits >> kTopBit) | Key{1} << kTopBit)) | -Key{value != value};
}

// Sorts entries that are in the order of their indices, a byte at a time. Returns which array has the result.
Entry* radix_sort(Entry* entries, Entry* spare, int64_t count) {
  uint64_t varying = 0;
  for (const Entry& entry : std::span(entries, count)) varying |= entry.key ^ entries->key;
  for (int shift = 0; shift < 64; shift += 8) {
    if (!(varying >> shift & 0xFF)) continue;
    int64_t starts[256] = {}, total = 0;
    for (const Entry& entry : std::span(entries, count)) ++starts[entry.key >> shift & 0xFF];
    for (int64_t& start : starts) total += std::exchange(start, total);
    for (const Entry& entry : std::span(entries, count)) spare[starts[entry.key >> shift & 0xFF]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

// Collects candidates, and whenever the room is full keeps the first `count`. The last of those sets a bar
// that most later blocks fail as a whole.
template <class KeyAt>
void select_first(const KeyAt key, int64_t length, int64_t count, Entry* entries, int64_t room) {
  using Key = decltype(key(0));
  int64_t held = 0, next = 0;
  for (; next < std::min(length, room - kBlock); ++next) entries[held++] = {key(next), next};
  while (true) {
    std::nth_element(entries, entries + count - 1, entries + held);
    if (next == length) return;
    const Key bar = entries[count - 1].key;
    for (held = count; next < length && held + kBlock <= room;) {
      const int64_t first = std::exchange(next, std::min(next + kBlock, length));
      Key passes = 0;
#pragma omp simd reduction(| : passes)
      for (int64_t at = first; at < next; ++at) passes |= key(at) < bar;
      for (int64_t at = first; passes && at < next; ++at) {
        if (const Key candidate = key(at); candidate < bar) entries[held++] = {candidate, at};
      }
    }
  }
}

}  // namespace

template <class T>
void rank(int64_t lines, int64_t length, bool descending, int64_t count, const T* input, int64_t* indices) {
  const bool selects = 4 * count <= length;
  const int64_t room = selects ? 2 * (count + kBlock) : length;
  const auto flip = descending ? ~decltype(key_of(T{})){0} : 0;
  parallel_for(lines, kGrain / length, [&](int64_t begin, int64_t end) {
    const Buffer scratch(2 * room * sizeof(Entry));
    for (int64_t line = begin; line < end; ++line) {
      const auto key = [values = input + line * length, flip](int64_t at) {
        return key_of(values[at]) ^ flip;
      };
      Entry* entries = reinterpret_cast<Entry*>(scratch.data());
      if (selects) {
        select_first(key, length, count, entries, room);
      } else {
        for (int64_t at = 0; at < length; ++at) entries[at] = {key(at), at};
      }
      if (selects || length < kLeastForRadix) {
        std::sort(entries, entries + (selects ? count : length));
      } else {
        entries = radix_sort(entries, entries + room, length);
      }
      for (int64_t at = 0; at < count; ++at) indices[line * count + at] = entries[at].index;
    }
  });
}

template void rank(int64_t, int64_t, bool, int64_t, const float*, int64_t*);
template void rank(int64_t, int64_t, bool, int64_t, const double*, int64_t*);
template void rank(int64_t, int64_t, bool, int64_t, const int64_t*, int64_t*);

}  // namespace penlight::kernels
