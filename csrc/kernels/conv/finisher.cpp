#include "kernels/conv/finisher.h"

namespace penlight::kernels::conv {

[[gnu::flatten]] void finish_block(const float* sums, int64_t width, const Block block, const PixelRows out) {
  constexpr int64_t kRowsPerPass = 32;  // the result's lines are written nearly in order
  const int64_t pitch = out.channels;
  with_stored_type(out, [&]<class Stored>(Stored) {
    for (int64_t first = 0; first < block.rows; first += kRowsPerPass) {
      const int64_t count = std::min(kRowsPerPass, block.rows - first);
      for_each_channel_vector(block.column, block.column + block.columns,
                              [&]<bool kWhole>(Position<kWhole> at) {
                                const Finisher<Stored, kWhole> finisher(out, at);
                                const float* sum = sums + first * width + at.index - block.column;
                                int64_t place = (block.row + first) * pitch;
#pragma GCC unroll 4
                                for (int64_t row = 0; row < count; ++row, sum += width, place += pitch)
                                  finisher.put(place, load(sum));
                              });
    }
  });
}

}  // namespace penlight::kernels::conv
