#include "core/array.h"

#include "core/ledger.h"
#include "core/recorder.h"
#include "core/tiles.h"
#include "kernels/copy.h"

namespace penlight {

int64_t byte_count(int64_t elements, DType dtype) {
  int64_t bytes;
  if (__builtin_mul_overflow(elements, item_size(dtype), &bytes)) {
    fail(elements, " elements of ", dtype, " take more bytes than 64 bits can count");
  }
  return bytes;
}

Array Array::empty(const Dims& sizes, DType dtype) { return empty(sizes, contiguous_strides(sizes), dtype); }

Array Array::empty(const Dims& sizes, const Dims& strides, DType dtype) {
  check_sizes(sizes);
  Array array{{sizes, strides}, nullptr, nullptr, dtype};
  array.buffer = std::make_shared<Buffer>(byte_count(array.extent(), dtype));
  array.bytes = array.buffer->data();
  return array;
}

Array Array::zeros(const Dims& sizes, DType dtype) {
  std::complex<double> zero;
  const Array array = empty(sizes, dtype);
  copy(array, Array{{}, nullptr, reinterpret_cast<char*>(&zero), dtype});
  return array;
}

Array Array::contiguous() const {
  if (is_contiguous()) return *this;
  const Array result = empty(sizes, dtype);
  copy(result, *this);
  return result;
}

Array Array::converted(DType type) const {
  if (type == dtype) return *this;
  const Array result = empty(sizes, type);
  copy(result, *this);
  return result;
}

bool Array::may_overlap(const Array& other) const {
  const int64_t span = extent() * item_size(dtype), other_span = other.extent() * item_size(other.dtype);
  return span > 0 && other_span > 0 && bytes < other.bytes + other_span && other.bytes < bytes + span;
}

void copy(const Array& to, const Array& from) {
  if (Recorder::current) [[unlikely]]
    return perform({{to, from}}, [](std::span<const Array> arrays) { copy(arrays[0], arrays[1]); });
  if (ledger::counts() && to.buffer && to.sizes == from.sizes && !to.same_layout(from)) {
    const int64_t bytes = byte_count(to.numel(), to.dtype);
    if (bytes > 0 && bytes == to.buffer->bytes()) ledger::copies().push_back({from, bytes});
  }
  const Array* operands[] = {&to, &from};
  const Tiles tiles(operands);
  tiles.for_each_chunk([&](Tiles::Cursor tile) {
    while (tile.next()) kernels::copy_tile(tile.operand(0), tile.operand(1), tile.rows, tile.columns);
  });
}

}  // namespace penlight
