// Applies a Finish to vectors of sums, and stores them.
#pragma once

#include "kernels/finish.h"
#include "kernels/gemm_block.h"
#include "kernels/vector_math.h"

namespace penlight::kernels::conv {

// Calls `body(Stored{})` with the result's element type.
template <class Body>
PENLIGHT_INLINE void with_stored_type(const PixelRows& out, const Body& body) {
  out.is_bfloat16 ? body(BFloat16{}) : body(float{});
}

// For the vector of channels at `at`.
template <class Stored, bool kWhole>
class Finisher {
 public:
  PENLIGHT_INLINE Finisher(const PixelRows& out, Position<kWhole> at)
      : at_(at),
        data_(static_cast<Stored*>(out.data)),
        residual_(static_cast<const Stored*>(out.finish.residual)),
        low_(out.finish.low),
        high_(out.finish.high) {
    if (!out.finish.mean) return;
    mean_ = at.load(out.finish.mean);
    slope_ = at.load(out.finish.slope);
    shift_ = at.load(out.finish.shift);
  }

  // `row` is the offset of the pixel's first channel.
  PENLIGHT_INLINE void prefetch(int64_t row) const {
    __builtin_prefetch(data_ + row + at_.index, 1);
    if (residual_) __builtin_prefetch(residual_ + row + at_.index);
  }

  PENLIGHT_INLINE void put(int64_t row, Floats sum) const {
    Floats value = rounded(fma(rounded(sum) - mean_, slope_, shift_));
    if (residual_) value = rounded(value + load_widened(residual_ + row, at_));
    value = value <= low_.at ? splat(low_.to) : value;
    value = value >= high_.at ? splat(high_.to) : value;
    if constexpr (std::is_same_v<Stored, float>) {
      at_.store(data_ + row, value);
    } else {
      store_bfloat16(data_ + row + at_.index, value != value ? splat(0x7FC0) : (Ints)value >> 16);
    }
  }

 private:
  // A NaN stays one unless its low bits are set, which those of bfloat16 and of arithmetic never are.
  PENLIGHT_INLINE static Floats rounded(Floats value) {
    if constexpr (std::is_same_v<Stored, float>) return value;
    return nearest_bfloat16(value);
  }

  PENLIGHT_INLINE void store_bfloat16(BFloat16* to, Ints bits) const {
#if defined(__AVX512F__)
    if constexpr (!kWhole) return _mm512_mask_cvtepi32_storeu_epi16(to, (1u << at_.count) - 1, (__m512i)bits);
#endif
    const auto narrow = __builtin_convertvector(bits, Vec<int16_t, kLanes<float>>);
    std::memcpy(static_cast<void*>(to), &narrow, kWhole ? sizeof narrow : at_.count * sizeof(BFloat16));
  }

  const Position<kWhole> at_;
  Stored* const data_;
  const Stored* const residual_;
  const Finish::Bound low_, high_;
  Floats mean_{}, slope_ = splat(1.0f),
                  shift_ = splat(-0.0f);  // these change nothing, not even a zero's sign
};

// Calls `body(at)` for each vector of the channels from `begin` to `end`.
template <class Body>
PENLIGHT_INLINE void for_each_channel_vector(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kLanes<float> <= end; begin += kLanes<float>) body(Position<true>{begin, kLanes<float>});
  if (begin < end) body(Position<false>{begin, static_cast<int>(end - begin)});
}

// Finishes and stores a block of the result. Its sums lie in rows of `width`, which are whole vectors.
void finish_block(const float* sums, int64_t width, Block block, PixelRows out);

}  // namespace penlight::kernels::conv
