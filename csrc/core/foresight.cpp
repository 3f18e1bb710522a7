// Threads race on all of this, which at worst fetches the wrong lines.
#include "core/foresight.h"

#include <algorithm>

#include "core/memory.h"

namespace penlight::foresight {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr int kTableBits = 11, kMostAhead = 6;
constexpr int64_t kLeastBytes = 16 << 10, kBytesPerLook = 2 << 10;

struct Stretch {
  std::atomic<uintptr_t> start;
  std::atomic<int64_t> bytes;

  void set(uintptr_t from, int64_t length) {
    start.store(from, kRelaxed);
    bytes.store(length, kRelaxed);
  }
};

Stretch successors[1 << kTableBits];
std::atomic<uintptr_t> latest;
alignas(kAlignment) Stretch upcoming[kMostAhead];
std::atomic<int64_t> room_ahead;
std::atomic<uint64_t> notes;

Stretch& successor_of(uintptr_t start) { return successors[start * 0x9E3779B97F4A7C15 >> (64 - kTableBits)]; }

}  // namespace

void note_weight(const void* start, int64_t bytes, int64_t room) {
  if (bytes < kLeastBytes) return;
  uintptr_t at = reinterpret_cast<uintptr_t>(start);
  successor_of(latest.load(kRelaxed)).set(at, bytes);
  latest.store(at, kRelaxed);
  for (Stretch& next : upcoming) {
    const Stretch& found = successor_of(at);
    next.set(at = found.start.load(kRelaxed), found.bytes.load(kRelaxed));
  }
  room_ahead.store(room, kRelaxed);
  notes.store(notes.load(kRelaxed) + 1, kRelaxed);
}

void fetch_ahead(int seat, int threads, const std::atomic<uint64_t>& posts, uint64_t seen) {
  thread_local uint64_t served = 0;
  const uint64_t note = notes.load(kRelaxed);
  if (note == served || seat >= threads) return;
  int64_t room = room_ahead.load(kRelaxed);
  const auto fetch = [&](uintptr_t start, int64_t bytes) {
    for (int64_t at = 0; at < bytes && room > 0; at += kAlignment, room -= kAlignment) {
      if (at % kBytesPerLook == 0 && posts.load(kRelaxed) != seen) return false;
      __builtin_prefetch(reinterpret_cast<const void*>(start + at), 0, 2);
    }
    return true;
  };
  for (const Stretch& next : upcoming) {
    // Its own share, and then a part of the caller's, which is busy.
    const uintptr_t start = next.start.load(kRelaxed);
    const int64_t share = next.bytes.load(kRelaxed) / threads, part = share / (threads - 1);
    if (!fetch(start + seat * share, share) || !fetch(start + (seat - 1) * part, part)) return;
  }
  served = note;
}

}  // namespace penlight::foresight
