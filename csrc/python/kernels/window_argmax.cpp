// The positions of maxima, for any kind of pooling whose windows are the same in every plane.
#include "kernels/window_argmax.h"

#include "python/kernels/reducing.h"

namespace penlight {
namespace {

Maybe<Array> window_argmax(const Dense& input, const std::vector<Array>& tables) {
  const int rank = tables.size();
  if (rank < 1 || rank > std::min(3, input.dim()) || input.numel() == 0) return kDeclined;
  if (input.dtype != DType::Float32 && input.dtype != DType::Float64) return kDeclined;
  const int64_t only_tap = 0;
  const kernels::TapTable unpooled{1, 1, 1, &only_tap};
  kernels::TapTable axes[] = {unpooled, unpooled, unpooled};
  std::vector<Array> copies;  // which no other thread can change
  Dims sizes = input.sizes;
  int64_t volume = 1;
  for (int at = 0; at < rank; ++at) {
    const Array& table = tables[at];
    if (table.dim() != 2 || table.dtype != DType::Int64 || table.numel() == 0) return kDeclined;
    copy(copies.emplace_back(Array::empty(table.sizes, DType::Int64)), table);
    const int64_t size = input.size(at - rank), *taps = copies.back().data<int64_t>();
    if (*std::max_element(taps, taps + table.numel()) >= size) return kDeclined;
    axes[3 - rank + at] = {size, table.size(0), table.size(1), taps};
    sizes[input.dim() - rank + at] = table.size(0);
    volume *= size;
  }
  if (volume > INT32_MAX) return kDeclined;
  const Array positions = Array::empty(sizes, DType::Int64);
  const ReleaseGil unlocked(input.numel());
  with_real_type(input.dtype, [&]<class T>(T) {
    kernels::window_argmax<T>(input.numel() / volume, axes[0], axes[1], axes[2], input.data<T>(),
                              positions.data<int64_t>());
  });
  return positions;
}

const Bindings bindings{bind<window_argmax>("window_argmax")};

}  // namespace
}  // namespace penlight
