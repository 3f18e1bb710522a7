// Instructions that only some processors of an instruction set have. The few micro-kernels that use them
// name them in assembly, so they need no module of their own.
#pragma once

namespace penlight::kernels {

bool has_byte_dots();      // VNNI, or Arm's dot products
bool has_bfloat16_dots();  // AVX-512 BF16
bool has_matrix_tiles();   // AMX for bfloat16

enum class Allowed { kNone, kDots, kTiles };  // each includes those before it

// Returns the setting from before.
Allowed allow_extensions(Allowed allowed);

}  // namespace penlight::kernels
