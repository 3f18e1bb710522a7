#include "kernels/conv/finisher.h"

namespace penlight::kernels::conv {
namespace {

// Finishes neighbouring vectors of channels, a pixel at a time.
template <class... Finishers>
PENLIGHT_INLINE void finish_pixels(const float* sums, int64_t width, int64_t place, int64_t pitch,
                                   int64_t count, const Finishers... finishers) {
  for (; count > 0; --count, sums += width, place += pitch) {
    int64_t at = -kLanes<float>;
    (finishers.put(place, load(sums + (at += kLanes<float>))), ...);
  }
}

}  // namespace

[[gnu::flatten]] void finish_block(const float* sums, int64_t width, const Block block, const PixelRows out) {
  constexpr int64_t kRowsPerPass = 32;  // the result's lines are written nearly in order
  constexpr int kStep = kLanes<float>;
  const int64_t pitch = out.channels, end = block.column + block.columns;
  with_stored_type(out, [&]<class Stored>(Stored) {
    for (int64_t first = 0; first < block.rows; first += kRowsPerPass) {
      const auto finish = [&]<bool... kWhole>(int64_t channel, Position<kWhole>... at) {
        finish_pixels(sums + first * width + channel - block.column, width, (block.row + first) * pitch,
                      pitch, std::min(kRowsPerPass, block.rows - first),
                      Finisher<Stored, kWhole>(out, at)...);
      };
      int64_t channel = block.column;
      for (; channel + 2 * kStep <= end; channel += 2 * kStep)
        finish(channel, Position<true>{channel, kStep}, Position<true>{channel + kStep, kStep});
      for_each_channel_vector(channel, end, [&](auto at) { finish(at.index, at); });
    }
  });
}

}  // namespace penlight::kernels::conv
