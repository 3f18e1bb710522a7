#include "kernels/indexing/ranking.h"

#include <bit>
#include <span>
#include <utility>

#include "core/buffer.h"
#include "core/memory.h"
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

// Quickselect with no branch on the data. Gives the key at `rank`, and how many equal ones come before it.
template <class Key>
std::pair<Key, int64_t> select_key(Key* keys, int64_t count, int64_t rank) {
  constexpr int kMostRounds = 40;  // after which the pivots are taken to be bad
  for (int round = 0;; ++round) {
    if (round >= kMostRounds) std::nth_element(keys, keys + count / 2, keys + count);
    const Key a = keys[0], b = keys[count / 2], c = keys[count - 1];
    const Key pivot = round >= kMostRounds ? b : std::max(std::min(a, b), std::min(std::max(a, b), c));
    int64_t below = 0, within = 0, kept = 0;
#pragma omp simd reduction(+ : below, within)
    for (int64_t at = 0; at < count; ++at) below += keys[at] < pivot, within += keys[at] <= pivot;
    if (below <= rank && rank < within) return {pivot, rank - below};
    const Key flip = rank < below ? 0 : ~Key{0};
    for (int64_t at = 0; at < count; ++at) {
      const Key key = keys[kept] = keys[at];
      kept += (key ^ flip) < (pivot ^ flip);
    }
    count = kept;
    if (flip) rank -= within;
  }
}

// Several binary searches go in step, so that none waits for its own loads.
template <bool kRight, class T>
void search_line(const T* sorted, int64_t length, const T* values, int64_t count, int64_t* places) {
  constexpr int kAtOnce = 8;
  const auto passes = [](T element, T value) { return kRight ? element <= value : element < value; };
  for (int64_t first = 0; first < count; first += kAtOnce) {
    T sought[kAtOnce];
    const T* base[kAtOnce];
#pragma GCC unroll 8
    for (int at = 0; at < kAtOnce; ++at)
      sought[at] = values[std::min(first + at, count - 1)], base[at] = sorted;
    for (int64_t left = length; left > 1; left -= left / 2) {
#pragma GCC unroll 8
      for (int at = 0; at < kAtOnce; ++at)
        base[at] += -int64_t{passes(base[at][left / 2], sought[at])} & left / 2;
    }
#pragma GCC unroll 8
    for (int at = 0; at < kAtOnce; ++at)
      places[std::min(first + at, count - 1)] = base[at] - sorted + passes(*base[at], sought[at]);
  }
  for (int64_t at = 0; at < count; ++at) {
    if (values[at] == values[at]) continue;
    places[at] = std::partition_point(sorted, sorted + length, [](T x) { return kRight || x == x; }) - sorted;
  }
}

// For values that are in order too: each search goes on from where the last one ended.
template <class T>
void merge_line(const T* sorted, int64_t length, const T* values, int64_t count, bool right,
                int64_t* places) {
  constexpr int kReach = 8;
  int64_t place = std::lower_bound(sorted, sorted + length, values[0]) - sorted;
  for (int64_t at = 0; at < count; places[at++] = place) {
    const auto passes = [right, value = values[at]](T x) { return (x < value) | (right & (x == value)); };
    int64_t passed = kReach;
    for (; passed == kReach && place + kReach <= length; place += passed) {
      passed = 0;
#pragma omp simd reduction(+ : passed)
      for (int next = 0; next < kReach; ++next) passed += passes(sorted[place + next]);
    }
    while (passed == kReach && place < length && passes(sorted[place])) ++place;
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

template <class T>
void select(int64_t lines, int64_t length, const T* input, const int64_t* ranks, int64_t* indices) {
  parallel_for(lines, kGrain / length, [&](int64_t begin, int64_t end) {
    const Scratch<decltype(key_of(T{}))> scratch(length);
    auto* const keys = scratch.data();
    const int64_t count = length;
    for (int64_t line = begin; line < end; ++line) {
      const T* values = input + line * count;
#pragma omp simd
      for (int64_t at = 0; at < count; ++at) keys[at] = key_of(values[at]);
      auto [key, earlier] = select_key(keys, count, std::clamp<int64_t>(ranks[line], 0, count - 1));
      int64_t at = 0;
      while (at + 1 < count && (key_of(values[at]) != key || earlier-- > 0)) ++at;
      indices[line] = at;
    }
  });
}

template <class T>
void most_frequent(int64_t lines, int64_t length, const T* input, int64_t* indices) {
  parallel_for(lines, kGrain / length, [&](int64_t begin, int64_t end) {
    const Scratch<int64_t> order(length);
    for (int64_t line = begin; line < end; ++line) {
      const T* values = input + line * length;
      rank(1, length, false, length, values, order.data());
      int64_t best = 0;
      for (int64_t at = 1, run = 0, longest = 0; at < length; ++at) {
        run = values[order[at]] == values[order[at - 1]] ? run + 1 : 0;
        if (run > longest) longest = run, best = at;
      }
      indices[line] = order[best];
    }
  });
}

template <class T>
void search(int64_t lines, int64_t length, const T* sorted, int64_t count, const T* values, bool right,
            int64_t* places) {
  if constexpr (std::is_integral_v<T>) {
    if (lines == 1 && length <= 8 * count && std::is_sorted(values, values + count) &&
        std::is_sorted(sorted, sorted + length)) {
      return parallel_for(count, kGrain, [&](int64_t at, int64_t end) {
        merge_line(sorted, length, values + at, end - at, right, places + at);
      });
    }
  }
  parallel_for(lines * count, kGrain, [&](int64_t at, int64_t end) {
    while (at < end) {
      const int64_t line = at / count, taken = std::min(end, (line + 1) * count) - at;
      (right ? search_line<true, T> : search_line<false, T>)(sorted + line * length, length, values + at,
                                                             taken, places + at);
      at += taken;
    }
  });
}

#define PENLIGHT_INSTANTIATE(T)                                               \
  template void rank(int64_t, int64_t, bool, int64_t, const T*, int64_t*);    \
  template void select(int64_t, int64_t, const T*, const int64_t*, int64_t*); \
  template void most_frequent(int64_t, int64_t, const T*, int64_t*);          \
  template void search(int64_t, int64_t, const T*, int64_t, const T*, bool, int64_t*);
PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)
PENLIGHT_INSTANTIATE(int64_t)
#undef PENLIGHT_INSTANTIATE

}  // namespace penlight::kernels
