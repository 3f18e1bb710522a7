#include "kernels/random/dropout.h"

#include "core/thread_pool.h"
#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

// Each block has a key of its own. This is part of the mask's definition, and not for tuning.
constexpr int64_t kBlock = 1 << 12;
constexpr int64_t kBlocksPerChunk = 4;

using Words = Vec<uint32_t>;

// Output number `block` of SplitMix64 (Steele, Lea and Flood, 2014).
uint64_t block_key(uint64_t key, uint64_t block) {
  uint64_t x = key + (block + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// Hashes a sequence whose start and odd step both come from the key. Only the high bits are well mixed, which
// is enough for a comparison.
void drop_block(const float* input, float* out, int64_t count, uint64_t key, uint32_t threshold,
                float scale) {
  const uint32_t start = key, step = key >> 32 | 1;
  Words counter = start + (Words)lane_indices<float>() * step;
  for_each_vector<float>(count, [&](auto at) {
    Words hash = (counter ^ counter >> 16) * 0x85EBCA6B;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35;
    at.store(out, at.load(input) * (hash < threshold ? Floats{} : splat(scale)));
    counter += kLanes<float> * step;
  });
}

}  // namespace

void drop(const float* input, float* out, int64_t count, uint64_t key, double p, float scale) {
  const uint32_t threshold = p * 0x1p32;
  parallel_for(count, kBlock * kBlocksPerChunk, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; at += kBlock) {
      drop_block(input + at, out + at, std::min(kBlock, end - at), block_key(key, at / kBlock), threshold,
                 scale);
    }
  });
}

}  // namespace penlight::kernels
