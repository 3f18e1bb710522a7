// A model that takes a few rows at a time waits for its weights to come from memory, and between two layers
// memory is idle while Python runs. Layers come in the same order each time, so idle workers fetch the next.
#pragma once

#include <atomic>
#include <cstdint>

namespace penlight::foresight {

// The room to give note_weight(), so that the activations of this many rows stay in a worker's cache.
constexpr int64_t room_beside(int64_t rows) { return rows <= 32 ? 2 << 20 : rows <= 256 ? 384 << 10 : 0; }

// A kernel is about to read a weight from end to end, in equal shares for the threads. Up to `room` bytes of
// the weights that followed it last time will be fetched. The memory is never read, so it may since have
// gone.
void note_weight(const void* start, int64_t bytes, int64_t room);

// For an idle worker. It returns when it has fetched its part, or `posts` has changed.
void fetch_ahead(int seat, int threads, const std::atomic<uint64_t>& posts, uint64_t seen);

}  // namespace penlight::foresight
