#include "kernels/indexing/lookup.h"

#include <atomic>
#include <utility>

#include "core/thread_pool.h"
#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 14;
constexpr int64_t kRisingBlock = 8;
constexpr int64_t kLeastColumns = 64;  // so that threads do not write to the same cache lines

// A place in each operand, or a step in each, in elements.
struct Offsets {
  int64_t table = 0, position = 0, value = 0;

  void advance(const Offsets& step, int64_t count) {
    table += step.table * count, position += step.position * count, value += step.value * count;
  }
  bool operator==(const Offsets&) const = default;
};

// The position counted from the front. One that is out of range is at least `size`.
uint64_t from_front(int64_t position, int64_t wrap) { return position < 0 ? position + wrap : position; }

struct Read {
  template <class T>
  static void one(const T& entry, T& value) {
    value = entry;
  }
  template <class T>
  static void row(const T* entries, T* values, int64_t count) {
    std::memcpy(values, entries, count * sizeof(T));
  }
};

struct Write {
  template <class T>
  static void one(T& entry, const T& value) {
    entry = value;
  }
  template <class T>
  static void row(T* entries, const T* values, int64_t count) {
    std::memcpy(entries, values, count * sizeof(T));
  }
};

template <Update kHow>
struct Combine {
  template <class T>
  static void one(T& entry, const T& value) {
    if constexpr (kHow == Update::Add) {
      entry += value;
    } else if constexpr (kHow == Update::Multiply) {
      entry *= value;
    } else {
      const T old = entry, given = value;
      entry = (kHow == Update::Largest ? given > old : given < old) | (given != given) ? given : old;
    }
  }
  template <class T>
  static void row(T* __restrict entries, const T* __restrict values, int64_t count) {
#pragma omp simd
    for (int64_t at = 0; at < count; ++at) one(entries[at], values[at]);
  }
};

// How many of the positions rise by one from the first, which is in range, and stay under `size`.
int64_t rising_length(const int64_t* positions, int64_t count, int64_t size) {
  count = std::min(count, size - positions[0]);
  int64_t length = 0;
  for (; length + kRisingBlock <= count; length += kRisingBlock) {
    int64_t differences = 0;
#pragma omp simd reduction(| : differences)
    for (int64_t at = length; at < length + kRisingBlock; ++at)
      differences |= positions[at] ^ (positions[0] + at);
    if (differences) break;
  }
  while (length < count && positions[length] == positions[0] + length) ++length;
  return length;
}

// Reads a vector at a time where the positions lie close together, as they do in upsampling, and gives how
// many it has read. It leaves the others, and those out of range, to the caller.
template <class T>
int64_t read_close(const T* table, int64_t size, const int64_t* positions, int64_t count, T* values) {
  int64_t at = 0;
  constexpr int kStep = kLanes<int64_t>;
  using Places = Vec<uint64_t>;
  for (; size >= kLanes<T> && at + kStep <= count; at += kStep) {
    const Places places = (Places)load(positions + at);
    const uint64_t first = std::min<uint64_t>(places[0], size - kLanes<T>);
    if (any_lane((Ints)(places - first >= kLanes<T>))) break;
    Vec<T> lanes = (Vec<T>)(places - first);
    if constexpr (sizeof(T) == 4) lanes = shuffle(lanes, lanes, [](int i) { return 2 * i; });
#if defined(__clang__)
    Vec<T> picked = lanes;
    for (int lane = 0; lane < kStep; ++lane) picked[lane] = load(table + first)[lanes[lane]];
#else
    const Vec<T> picked = __builtin_shuffle(load(table + first), lanes);
#endif
    std::memcpy(values + at, &picked, kStep * sizeof(T));
  }
  return at;
}

// Deals with `count` pairs, `step` apart. False if a position is out of range.
template <class Action, class T>
bool run(const Lookup& lookup, const Offsets& first, const Offsets step, int64_t count) {
  T* table = reinterpret_cast<T*>(lookup.table.start) + first.table;
  T* values = reinterpret_cast<T*>(lookup.values.start) + first.value;
  const int64_t* positions = reinterpret_cast<const int64_t*>(lookup.positions.start) + first.position;
  const uint64_t size = lookup.size;
  const int64_t stride = lookup.stride, wrap = lookup.wraps ? size : 0;
  if (step == Offsets{1, 0, 1}) {
    const uint64_t position = from_front(*positions, wrap);
    if (position < size) Action::row(table + position * stride, values, count);
    return position < size;
  }
  // Padding reads a whole line in order, between two borders.
  const int64_t middle = count / 2;
  if (step == Offsets{0, 1, 1} && stride == 1 && count >= 2 * kRisingBlock &&
      positions[middle + kRisingBlock - 1] - positions[middle] == kRisingBlock - 1) {
    for (int64_t at = 0, length; at < count; at += length) {
      const uint64_t position = from_front(positions[at], wrap);
      if (position >= size) return false;
      const bool rises = positions[at] >= 0 && at + 1 < count && positions[at + 1] == positions[at] + 1;
      length = rises ? rising_length(positions + at, count - at, size) : 1;
      length == 1 ? Action::one(table[position], values[at])
                  : Action::row(table + position, values + at, length);
    }
    return true;
  }
  if constexpr (std::is_same_v<Action, Read> && (sizeof(T) == 4 || sizeof(T) == 8)) {
    if (step == Offsets{0, 1, 1} && stride == 1) {
      const int64_t done = read_close(table, size, positions, count, values);
      count -= done, positions += done, values += done;
    }
  }
  for (; count > 0; --count, table += step.table, positions += step.position, values += step.value) {
    const uint64_t position = from_front(*positions, wrap);
    if (position >= size) return false;
    Action::one(table[position * stride], *values);
  }
  return true;
}

using Run = bool (*)(const Lookup&, const Offsets&, Offsets, int64_t);

// Moves bits, so one type stands for every other of its size.
template <class Action>
Run run_by_size(DType dtype) {
  switch (item_size(dtype)) {
    case 1: return run<Action, uint8_t>;
    case 2: return run<Action, uint16_t>;
    case 4: return run<Action, uint32_t>;
    case 8: return run<Action, uint64_t>;
  }
  return run<Action, std::complex<double>>;
}

template <Update kHow>
Run run_by_type(DType dtype) {
  if (dtype == DType::Float32) return run<Combine<kHow>, float>;
  if (dtype == DType::Float64) return run<Combine<kHow>, double>;
  if constexpr (kHow == Update::Add) return run_by_size<Combine<kHow>>(dtype);
  return run<Combine<kHow>, int64_t>;
}

// The dimensions in logical order, innermost first, with neighbours merged where they can be.
struct Walk {
  explicit Walk(const Lookup& lookup) {
    for (int dim = lookup.sizes.size() - 1; dim >= 0; --dim) {
      if (lookup.sizes[dim] == 1) continue;
      const Offsets step{lookup.table.strides[dim], lookup.positions.strides[dim],
                         lookup.values.strides[dim]};
      Offsets end;
      if (!sizes.empty()) end.advance(steps[sizes.size() - 1], sizes.back());
      if (!sizes.empty() && end == step) {
        sizes.back() *= lookup.sizes[dim];
      } else {
        steps[sizes.size()] = step;
        sizes.push_back(lookup.sizes[dim]);
      }
    }
    if (sizes.empty()) sizes.push_back(1);
  }

  // Visits the pairs from `begin` to `end` of a box of the sizes `box` whose corner is `place`.
  bool visit(const Lookup& lookup, Run action, Offsets place, const Dims& box, int64_t begin,
             int64_t end) const {
    Dims index(box.size());
    int64_t rest = begin;
    for (int dim = 0; rest > 0; rest /= box[dim++]) place.advance(steps[dim], index[dim] = rest % box[dim]);
    while (true) {
      const int64_t count = std::min(box[0] - index[0], end - begin);
      if (!action(lookup, place, steps[0], count)) return false;
      if ((begin += count) == end) return true;
      place.advance(steps[0], -std::exchange(index[0], 0));
      int dim = 1;
      for (; index[dim] + 1 == box[dim]; ++dim) place.advance(steps[dim], -std::exchange(index[dim], 0));
      place.advance(steps[dim], 1);
      ++index[dim];
    }
  }

  Dims sizes;
  Offsets steps[kMostDims];
};

// Pairs that differ along a dimension where the table has a stride never meet, so threads divide one such
// dimension among them. Each entry then sees its values in logical order, however the work is cut.
void write(const Lookup& lookup, Run action) {
  const int64_t count = product(lookup.sizes);
  if (count == 0) return;
  const Walk walk(lookup);
  int dim = walk.sizes.size() - 1;
  while (dim > 0 && walk.steps[dim].table == 0) --dim;
  const int64_t length = walk.sizes[dim], slice = count / length;
  int64_t grain = walk.steps[dim].table == 0 ? length : ceil_div(kGrain, slice);
  if (dim == 0) grain = round_up(std::max(grain, ceil_div(length, thread_count())), kLeastColumns);
  parallel_for(length, grain, [&](int64_t begin, int64_t end) {
    Offsets corner;
    corner.advance(walk.steps[dim], begin);
    Dims box = walk.sizes;
    box[dim] = end - begin;
    walk.visit(lookup, action, corner, box, 0, slice * (end - begin));
  });
}

// Rows this short take less time to copy than to walk to.
constexpr int64_t kMostShortRowBytes = 256;

// Reads `count` rows of `words` 32-bit words each into contiguous memory.
bool take_short_rows(const Lookup& lookup, int64_t count, int64_t words) {
  std::atomic<bool> in_range = true;
  parallel_for(count, kGrain / words, [&, words](int64_t begin, int64_t end) {
    const int32_t* table = reinterpret_cast<const int32_t*>(lookup.table.start);
    const int64_t* positions = reinterpret_cast<const int64_t*>(lookup.positions.start);
    const uint64_t size = lookup.size;
    const int64_t stride = lookup.stride * item_size(lookup.dtype) / 4, wrap = lookup.wraps ? size : 0;
    const int64_t width = words;
    int32_t* to = reinterpret_cast<int32_t*>(lookup.values.start) + begin * width;
    for (int64_t row = begin; row < end; ++row, to += width) {
      const uint64_t position = from_front(positions[row], wrap);
      if (position >= size) return in_range.store(false);
      for_each_vector<int32_t>(width, [&](auto at) { at.store(to, at.load(table + position * stride)); });
    }
  });
  return in_range;
}

}  // namespace

bool take(const Lookup& lookup) {
  const Walk walk(lookup);
  const int64_t item = item_size(lookup.dtype), width = walk.sizes[0];
  if (walk.sizes.size() == 2 && walk.steps[0] == Offsets{1, 0, 1} && walk.steps[1] == Offsets{0, 1, width} &&
      item >= 4 && width > 0 && width <= kMostShortRowBytes / item)
    return take_short_rows(lookup, walk.sizes[1], width * item / 4);
  const Run action = run_by_size<Read>(lookup.dtype);
  std::atomic<bool> in_range = true;
  parallel_for(product(lookup.sizes), kGrain, [&](int64_t begin, int64_t end) {
    if (!walk.visit(lookup, action, {}, walk.sizes, begin, end)) in_range = false;
  });
  return in_range;
}

void update(Update how, const Lookup& lookup) {
  switch (how) {
    case Update::Put: return write(lookup, run_by_size<Write>(lookup.dtype));
    case Update::Add: return write(lookup, run_by_type<Update::Add>(lookup.dtype));
    case Update::Multiply: return write(lookup, run_by_type<Update::Multiply>(lookup.dtype));
    case Update::Largest: return write(lookup, run_by_type<Update::Largest>(lookup.dtype));
    case Update::Smallest: return write(lookup, run_by_type<Update::Smallest>(lookup.dtype));
  }
}

bool all_in_range(const int64_t* positions, int64_t count, int64_t size, bool wraps) {
  const int64_t lowest = wraps ? -size : 0;
  int64_t outside = 0;
#pragma omp simd reduction(| : outside)
  for (int64_t at = 0; at < count; ++at) outside |= (positions[at] < lowest) | (positions[at] >= size);
  return !outside;
}

bool add_offsets(int64_t* offsets, const int64_t* positions, int64_t count, int64_t size, int64_t stride) {
  std::atomic<bool> in_range = true;
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    if (!all_in_range(positions + begin, end - begin, size, true)) in_range = false;
    for (int64_t at = begin; at < end; ++at) offsets[at] += from_front(positions[at], size) * stride;
  });
  return in_range;
}

}  // namespace penlight::kernels
