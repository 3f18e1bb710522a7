// The linear layer on integer weights. It declines what is empty or wrong.
#include "python/kernels/low_bit.h"

#include "core/thread_pool.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::LowBitWeight;

kernels::Patch rows_of(const Array& array) {
  const int64_t size = item_size(array.dtype);
  return {array.bytes, array.dtype, array.size(-1) * size, size};
}

Maybe<Array> low_bit_linear(const Dense& input, const Dense& codes, const Dense& scales,
                            const std::optional<Dense>& bias, int64_t outputs, int64_t bits) {
  if (!is_single_or_half(input.dtype) || input.dim() == 0 || input.numel() == 0) return kDeclined;
  const int64_t inputs = input.size(-1), rows = input.numel() / inputs;
  const std::optional<LowBitWeight> weight = low_bit_weight(codes, scales, inputs, outputs, bits);
  if (!weight || (bias && (bias->sizes != Dims{outputs} || category(bias->dtype) != Category::Floating)))
    return kDeclined;
  Dims sizes = input.sizes;
  sizes.back() = outputs;
  const Array result = Array::empty(sizes, input.dtype),
              offsets = bias ? bias->converted(DType::Float32) : Array{};
  const ReleaseGil unlocked(std::min(1e18, 1.0 * result.numel() * inputs));
  kernels::low_bit_linear(rows, inputs, rows_of(input), *weight, offsets.data<float>(), rows_of(result));
  return result;
}

const Bindings bindings{bind_taped<low_bit_linear>("low_bit_linear")};

}  // namespace

std::optional<LowBitWeight> low_bit_weight(const Dense& codes, const Dense& scales, int64_t inputs,
                                           int64_t outputs, int64_t bits) {
  constexpr int64_t kPanel = LowBitWeight::kPanelOutputs;
  if ((bits != 8 && bits != 4) || codes.dtype != DType::UInt8 || codes.dim() != 5 || codes.numel() == 0 ||
      (scales.dtype != DType::Float32 && scales.dtype != DType::BFloat16)) {
    return {};
  }
  const LowBitWeight weight{codes.data<uint8_t>(),  scales.bytes, scales.dtype == DType::BFloat16,
                            static_cast<int>(bits), outputs,      codes.size(1),
                            codes.size(2)};
  const int64_t panels = codes.size(0);
  if (outputs <= (panels - 1) * kPanel || outputs > panels * kPanel || codes.size(3) != kPanel ||
      codes.size(4) != 4 || scales.sizes != Dims{panels, weight.groups, kPanel} ||
      ceil_div(inputs, weight.group_inputs()) != weight.groups ||
      weight.lines > (bits == 8 ? LowBitWeight::kMostByteLines : LowBitWeight::kMostNibbleLines)) {
    return {};
  }
  return weight;
}

}  // namespace penlight
