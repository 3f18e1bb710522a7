// The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998). Seeded programs rely on this stream, and on
// how many words each distribution takes from it, so neither may change.
#pragma once

#include <cstdint>
#include <span>

namespace penlight::kernels {

// random.py reads and writes these fields, in this order.
struct Twister {
  static constexpr uint32_t kWords = 624;

  uint32_t words[kWords];
  uint32_t position;  // of the next word; kWords or more when all are used
  uint32_t has_spare_normal;
  double spare_normal;

  void seed(uint32_t value);
  void fill(std::span<uint32_t> out);

  uint32_t next32() {
    if (position >= kWords) advance();
    return temper(words[position++]);
  }
  uint64_t next64() {
    const uint64_t high = next32();
    return high << 32 | next32();
  }
  // In [0, 1), from as many low bits as the type has digits.
  float next_float() { return (next32() & kFloatBits) * 0x1p-24f; }
  double next_double() { return static_cast<int64_t>(next64() & kDoubleBits) * 0x1p-53; }

  static constexpr uint32_t kFloatBits = (1u << 24) - 1;
  static constexpr uint64_t kDoubleBits = (uint64_t{1} << 53) - 1;

 private:
  template <class Words>
  static Words temper(Words x) {
    x ^= x >> 11;
    x ^= (x << 7) & 0x9D2C5680;
    x ^= (x << 15) & 0xEFC60000;
    return x ^ (x >> 18);
  }
  void advance();
};

}  // namespace penlight::kernels
