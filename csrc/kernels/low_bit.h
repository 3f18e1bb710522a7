// A linear layer on integer weights of 8 or 4 bits. penlight/_ops/nn/low_bit.py defines the format and the
// result. The dot products are exact, so every instruction set agrees on them.
#pragma once

#include "kernels/copy.h"

namespace penlight::kernels {

struct LowBitWeight {
  static constexpr int64_t kPanelOutputs = 16, kLineBytes = 64;
  // With more, a sum could overflow: one of 4-bit terms may be held in 16 bits.
  static constexpr int64_t kMostByteLines = 1 << 15, kMostNibbleLines = 4;

  const uint8_t* codes;  // [panel][group][line][output of the panel][4]
  const void* scales;    // [panel][group][output of the panel]
  bool has_bfloat16_scales;
  int bits;
  int64_t outputs, groups, lines;

  int64_t group_inputs() const { return lines * 32 / bits; }
};

// `input` has `inputs` columns of any floating type, and `bias` is null or has a value for each output.
void low_bit_linear(int64_t rows, int64_t inputs, const Patch& input, const LowBitWeight& weight,
                    const float* bias, const Patch& result);

}  // namespace penlight::kernels
