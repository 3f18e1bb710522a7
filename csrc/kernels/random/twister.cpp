#include "kernels/random/twister.h"

#include "kernels/simd.h"

namespace penlight::kernels {
namespace {

constexpr int kLag = 397;

template <class Words>
PENLIGHT_INLINE Words twist(Words word, Words following, Words lagged) {
  const Words joined = (word & 0x80000000) | (following & 0x7FFFFFFF);
  return lagged ^ (joined >> 1) ^ (-(joined & 1) & 0x9908B0DF);
}

// `lagged` is more than a vector away, so no lane needs a word that another lane of its vector writes.
void twist_run(uint32_t* words, const uint32_t* lagged, int count) {
  for_each_vector<uint32_t>(
      count, [&](auto at) { at.store(words, twist(at.load(words), at.load(words + 1), at.load(lagged))); });
}

}  // namespace

void Twister::seed(uint32_t value) {
  *this = {{value}, kWords};
  for (uint32_t at = 1; at < kWords; ++at) {
    words[at] = 1812433253 * (words[at - 1] ^ (words[at - 1] >> 30)) + at;
  }
}

void Twister::advance() {
  constexpr int kWrap = kWords - kLag;
  twist_run(words, words + kLag, kWrap);
  twist_run(words + kWrap, words, kLag - 1);
  words[kWords - 1] = twist(words[kWords - 1], words[0], words[kLag - 1]);
  position = 0;
}

void Twister::fill(std::span<uint32_t> out) {
  while (!out.empty()) {
    if (position >= kWords) advance();
    const size_t count = std::min<size_t>(out.size(), kWords - position);
    const uint32_t* from = words + position;
    uint32_t* to = out.data();
    for_each_vector<uint32_t>(count, [=](auto at) { at.store(to, temper(at.load(from))); });
    position += count;
    out = out.subspan(count);
  }
}

}  // namespace penlight::kernels
