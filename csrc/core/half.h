// The two 16-bit floating-point formats. They are storage only: arithmetic happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace penlight {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t wide = std::bit_cast<uint32_t>(value);
    const uint32_t nearest_even = wide + 0x7FFF + ((wide >> 16) & 1);
    bits = value != value ? 0x7FC0 : nearest_even >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    constexpr uint32_t kInfinity = 0x7F800000, kOverflow = 0x477FF000, kSmallestNormal = 0x38800000;
    const uint32_t wide = std::bit_cast<uint32_t>(value), magnitude = wide & 0x7FFFFFFF;
    uint32_t narrow;
    if (magnitude >= kOverflow) {
      narrow = magnitude > kInfinity ? 0x7E00 : 0x7C00;
    } else if (magnitude >= kSmallestNormal) {
      narrow = (magnitude - kExponentGap + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    } else {
      // Floats near one half are spaced like subnormal halves, so the addition does the rounding.
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) & 0x7FF;
    }
    bits = ((wide >> 16) & 0x8000) | narrow;
  }
  explicit operator float() const {
    const uint32_t sign = uint32_t{bits & 0x8000u} << 16, magnitude = bits & 0x7FFFu;
    if (magnitude < 0x400) return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude * 0x1p-24f));
    const uint32_t gap = magnitude >= 0x7C00 ? 2 * kExponentGap : kExponentGap;
    return std::bit_cast<float>(sign | ((magnitude << 13) + gap));
  }

 private:
  static constexpr uint32_t kExponentGap = (127 - 15) << 23;
};

}  // namespace penlight
