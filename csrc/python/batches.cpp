// Fills a DataLoader's batch in one pass, wherever its memory lies. Anything unusual is left to stack().
#include <cstring>

#include "core/thread_pool.h"
#include "python/autograd/history.h"
#include "python/bind.h"

namespace penlight {
namespace {

constexpr int64_t kChunkBytes = 256 << 10;

// Whether reading the tensor's memory does all that an op on it would do.
bool is_plain(PyObject* object) {
  if (Py_TYPE(object) != tensor_type || (thread_state.layers & kModes)) return false;
  const Tensor& tensor = as_tensor(object);
  return tensor.is_cpu() && !tensor.lazy && !needs_gradient(tensor);
}

Array first_row(const Array& array) {
  Array row = array;
  row.sizes = Dims(array.sizes.data() + 1, array.sizes.data() + array.dim());
  row.strides = Dims(array.strides.data() + 1, array.strides.data() + array.dim());
  return row;
}

// Copies `source(at)`, which has the shape and dtype of a row, to each row of `batch`.
template <class Source>
void fill_rows(const Array& batch, const Source& source) {
  if (batch.numel() == 0) return;
  const int64_t row_bytes = byte_count(batch.numel() / batch.sizes[0], batch.dtype);
  const ReleaseGil released(batch.numel());
  parallel_for(batch.sizes[0], kChunkBytes / row_bytes, [&](int64_t begin, int64_t end) {
    Array to = first_row(batch);
    for (int64_t at = begin; at < end; ++at) {
      const auto [layout, start] = source(at);
      to.bytes = batch.bytes + at * row_bytes;
      if (layout->is_contiguous()) {
        std::memmove(to.bytes, start, row_bytes);
      } else {
        copy(to, Array{*layout, nullptr, start, batch.dtype});
      }
    }
  });
}

// Returns false, with nothing written, unless the samples are plain tensors that match the rows.
bool stack_samples(const Mutable& batch, const std::vector<PyObject*>& samples) {
  if (batch.dim() == 0 || batch.sizes[0] != std::ssize(samples)) return false;
  const Array row = first_row(batch);
  std::vector<Array> sources;
  sources.reserve(samples.size());
  for (PyObject* sample : samples) {
    if (!is_plain(sample)) return false;
    const Array& source = sources.emplace_back(as_tensor(sample).raw());
    if (source.dtype != row.dtype || source.sizes != row.sizes) return false;
  }
  fill_rows(batch, [&](int64_t at) { return std::pair(&sources[at], sources[at].bytes); });
  return true;
}

// The same for rows of `table`. The keys must be ints within range.
bool gather_samples(const Mutable& batch, PyObject* table, const std::vector<PyObject*>& keys) {
  if (!is_plain(table) || batch.dim() == 0 || batch.sizes[0] != std::ssize(keys)) return false;
  const Array source = as_tensor(table).raw();
  if (source.dim() == 0 || source.dtype != batch.dtype) return false;
  const Array row = first_row(source);
  if (row.sizes != first_row(batch).sizes) return false;
  std::vector<int64_t> positions;
  positions.reserve(keys.size());
  for (PyObject* key : keys) {
    int overflow = 0;
    if (!PyLong_CheckExact(key)) return false;
    const int64_t position = PyLong_AsLongLongAndOverflow(key, &overflow);
    if (overflow || position < -source.sizes[0] || position >= source.sizes[0]) return false;
    positions.push_back(position < 0 ? position + source.sizes[0] : position);
  }
  fill_rows(batch, [&](int64_t at) {
    return std::pair(&row, row.bytes + positions[at] * source.strides[0] * item_size(row.dtype));
  });
  return true;
}

const Bindings bindings{bind<stack_samples>("stack_samples"), bind<gather_samples>("gather_samples")};

}  // namespace
}  // namespace penlight
