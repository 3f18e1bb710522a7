// Matrix products. These are whole tuned kernels: each declines whatever it cannot multiply.
#include "core/foresight.h"
#include "core/prepared.h"
#include "kernels/gemm.h"
#include "kernels/integer_product.h"
#include "kernels/tiny_products.h"
#include "python/deferral.h"
#include "python/taping.h"

namespace penlight {
namespace {

using kernels::Matrix;
using kernels::ProductShape;
using kernels::Threads;

// Packing takes about as long as eight rows do. For many rows, or a small weight, a kept copy is not worth
// its memory or the search for it.
constexpr int64_t kMostRowsForKeptWeight = 192;
constexpr int64_t kLeastKeptElements = 1 << 14;
// Only an expanded tensor has more, and sizes of its copies could overflow.
constexpr int64_t kMostElements = int64_t{1} << 47;
// With fewer rows, laying out a complex right operand takes longer than the whole product would.
constexpr int64_t kLeastComplexRows = 4;

struct Options {
  std::optional<Array> addend = {};
  double beta = 1, alpha = 1;
  bool right_is_weight = false;
};

bool can_multiply(const Array& array, DType dtype) {
  return array.dtype == dtype && category(dtype) >= Category::Floating && array.numel() < kMostElements;
}

template <class Body>
void visit_floating(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::Float16: return body(Half{});
    case DType::BFloat16: return body(BFloat16{});
    case DType::Float32: return body(float{});
    default: return body(double{});
  }
}

void insert_dim(Array& array, int dim) {
  array.sizes.insert(dim, 1);
  array.strides.insert(dim, 0);
}

void transpose_matrix(Array& matrix) {
  std::swap(matrix.sizes[0], matrix.sizes[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
}

Dims batch_of(const Array& array) { return {array.sizes.begin(), array.sizes.end() - 2}; }

// Makes all dimensions but the last into one, with a copy if no single stride steps through them.
void fold_rows(Array& array) {
  if (array.dim() == 2) return;
  int64_t rows = 1, stride = 0;
  for (int dim = array.dim() - 2; dim >= 0; --dim) {
    if (rows == 1) stride = array.strides[dim];
    if (array.sizes[dim] != 1 && array.strides[dim] != rows * stride && array.numel() > 0) {
      array = array.contiguous();
      return fold_rows(array);
    }
    rows *= array.sizes[dim];
  }
  array.sizes = {rows, array.sizes.back()};
  array.strides = {stride, array.strides.back()};
}

// The matrix at a row-major `index` into `batch`, to which the array's leading dimensions broadcast.
template <class T>
Matrix<T> matrix_at(const Array& array, const Dims& batch, int64_t index) {
  T* data = reinterpret_cast<T*>(array.bytes);
  for (int back = 1; back <= array.dim() - 2; ++back) {
    const int64_t size = batch[batch.size() - back];
    if (array.size(-2 - back) != 1) data += index % size * array.stride(-2 - back);
    index /= size;
  }
  return {data, array.stride(-2), array.stride(-1)};
}

template <class T>
bool multiply_by_kept_weight(ProductShape shape, Matrix<const T> left, const Array& weight, Matrix<T> out,
                             const kernels::Epilogue<T>& epilogue) {
  if constexpr (std::is_floating_point_v<T>) {
    using Packed = kernels::PackedMatrix<T>;
    if (shape.rows > kMostRowsForKeptWeight || shape.depth * shape.columns < kLeastKeptElements ||
        !kernels::gains_from_packing(shape, matrix_at<const T>(weight, {}, 0))) {
      return false;
    }
    const int64_t bytes = Packed::size(shape.depth, shape.columns) * sizeof(T);
    const Prepared kept = prepared(weight, {"product panels", {}}, bytes, [&](std::byte* memory) {
      Packed::pack(shape.depth, shape.columns, matrix_at<const T>(weight, {}, 0),
                   reinterpret_cast<T*>(memory));
    });
    if (!kept) return false;
    const Packed packed(shape.depth, shape.columns, reinterpret_cast<const T*>(kept->data()));
    packed.multiply(shape.rows, left, 0, shape.columns, out, epilogue);
    return true;
  }
  return false;
}

template <class T>
void multiply_tiny(const Dims& batch, ProductShape shape, const Array& left, const Array& right, T* out) {
  constexpr int64_t kRowsPerChunk = 2048;
  int inner = batch.size() - 1;
  while (inner > 0 && batch[inner] == 1) --inner;
  const int64_t length = batch[inner], dim = inner - batch.size() - 2;
  const auto run_from = [&](const Array& array, int64_t index) -> kernels::MatrixRun<T> {
    const bool moves = array.dim() >= -dim && array.size(dim) != 1;
    return {matrix_at<const T>(array, batch, index), moves ? array.stride(dim) : 0};
  };
  parallel_for(product(batch), kRowsPerChunk / shape.rows, [&](int64_t begin, int64_t end) {
    for (int64_t count; begin < end; begin += count) {
      count = std::min(end - begin, length - begin % length);
      kernels::tiny_products(count, shape, run_from(left, begin), run_from(right, begin),
                             out + begin * shape.rows * shape.columns);
    }
  });
}

// The operands have at least two dimensions, and their sizes have been checked. `out` is contiguous.
template <class T>
void multiply_stacks(const Dims& batch, const Array& left, const Array& right, const Array& out,
                     const Options& options, const BlockVisitor* then) {
  const ProductShape shape{left.size(-2), right.size(-1), left.size(-1)};
  if constexpr (std::is_floating_point_v<T>) {
    if (!batch.empty() && !options.addend && options.alpha == 1 && shape.depth > 0 &&
        std::max({shape.rows, shape.columns, shape.depth}) <= kernels::kMostTinySize)
      return multiply_tiny(batch, shape, left, right, reinterpret_cast<T*>(out.bytes));
  }
  const auto multiply = [&](int64_t index, Threads threads) {
    using Sum = kernels::SumOf<T>;
    kernels::Epilogue<T> epilogue{.alpha = Sum(options.alpha), .beta = Sum(options.beta), .then = then};
    if (options.addend) epilogue.addend = matrix_at<const T>(*options.addend, batch, index);
    const Matrix<const T> rows = matrix_at<const T>(left, batch, index);
    const Matrix<T> to{reinterpret_cast<T*>(out.bytes) + index * shape.rows * shape.columns, shape.columns};
    if (options.right_is_weight && multiply_by_kept_weight(shape, rows, right, to, epilogue)) return;
    if (options.right_is_weight)
      foresight::note_weight(right.bytes, right.extent() * sizeof(T), foresight::room_beside(shape.rows));
    kernels::gemm(shape, rows, matrix_at<const T>(right, batch, index), to, epilogue, threads);
  };
  batch.empty() ? multiply(0, Threads::Pool) : kernels::for_each_product(product(batch), shape, multiply);
}

// Each row of complex numbers as twice as many real ones.
Array as_real_rows(Array array) {
  if (array.stride(-1) != 1) array = array.contiguous();
  for (int64_t& stride : array.strides) stride *= 2;
  array.sizes.back() *= 2, array.strides.back() = 1;
  array.dtype = array.dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
  return array;
}

// A real product, in which each row of the right operand is followed by itself times i.
template <class T>
void multiply_complex(const Dims& batch, const Array& left, const Array& right, const Array& out,
                      Options options) {
  const Dims right_batch = batch_of(right);
  const int64_t depth = right.size(-2), columns = right.size(-1);
  Dims sizes = right_batch;
  sizes.push_back(2 * depth), sizes.push_back(2 * columns);
  const Array blocks = Array::empty(sizes, dtype_of<T>());
  const int64_t grain = ceil_div(kLeastKeptElements, columns);
  parallel_for(product(right_batch) * depth, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto from =
          matrix_at<const std::complex<T>>(right, right_batch, row / depth).from(row % depth, 0);
      std::complex<T>* to = reinterpret_cast<std::complex<T>*>(blocks.bytes) + 2 * row * columns;
      for (int64_t column = 0; column < columns; ++column) {
        to[column] = from(0, column);
        to[columns + column] = {-from(0, column).imag(), from(0, column).real()};
      }
    }
  });
  if (options.addend) options.addend = as_real_rows(*options.addend);
  options.right_is_weight = false;
  multiply_stacks<T>(batch, as_real_rows(left), blocks, out, options, nullptr);
}

template <class T>
void multiply_integers(const Dims& batch, const Array& left, const Array& right, const Array& out) {
  const ProductShape shape{left.size(-2), right.size(-1), left.size(-1)};
  for (int64_t index = 0; index < product(batch); ++index) {
    kernels::integer_product(shape, matrix_at<const T>(left, batch, index),
                             matrix_at<const T>(right, batch, index),
                             out.data<T>() + index * shape.rows * shape.columns);
  }
}

// The last of `inputs` is the addend, if there are three.
void multiply_any(const Dims& batch, std::span<const Array> inputs, const Array& out, Options options,
                  const BlockVisitor* then) {
  const Array &left = inputs[0], &right = inputs[1];
  if (inputs.size() > 2) options.addend = inputs[2];
  switch (out.dtype) {
    case DType::Complex64: return multiply_complex<float>(batch, left, right, out, options);
    case DType::Complex128: return multiply_complex<double>(batch, left, right, out, options);
    case DType::Int32: return multiply_integers<int32_t>(batch, left, right, out);
    case DType::Int64: return multiply_integers<int64_t>(batch, left, right, out);
    default:
      visit_floating(out.dtype,
                     [&]<class T>(T) { multiply_stacks<T>(batch, left, right, out, options, then); });
  }
}

using Product = Maybe<Ref<Tensor>>;

Product multiply(Array left, Array right, Options options) {
  const DType dtype = left.dtype;
  const bool is_whole = (dtype == DType::Int64 || dtype == DType::Int32) && right.dtype == dtype &&
                        !options.addend && std::max(left.numel(), right.numel()) < kMostElements;
  if (!(is_whole || (can_multiply(left, dtype) && can_multiply(right, dtype))) || !left.dim() || !right.dim())
    return kDeclined;
  const bool has_rows = left.dim() > 1, has_columns = right.dim() > 1;
  if (!has_rows) insert_dim(left, 0);
  if (!has_columns) insert_dim(right, 1);
  std::optional<Dims> batch = broadcast_shapes(batch_of(left), batch_of(right));
  if (!batch || left.size(-1) != right.size(-2)) return kDeclined;
  Dims sizes = *batch;
  if (has_rows) sizes.push_back(left.size(-2));
  if (has_columns) sizes.push_back(right.size(-1));

  if (options.addend) {
    Array& addend = *options.addend;
    if (addend.dtype != dtype || broadcast_shapes(addend.sizes, sizes) != sizes) return kDeclined;
    addend.strides = addend.strides_over(sizes);
    addend.sizes = sizes;
    if (!has_rows) insert_dim(addend, batch->size());
    if (!has_columns) insert_dim(addend, addend.dim());
  }
  check_sizes(sizes);
  const int64_t count = product(sizes);
  if (count == 0 || count >= kMostElements)
    return new_tensor(Array::empty(sizes, dtype));  // the latter fails
  // With one right matrix, the whole batch is a single product.
  if (!batch->empty() && product(batch_of(right)) == 1) {
    batch = Dims{};
    fold_rows(left);
    fold_rows(right);
    if (options.addend) fold_rows(*options.addend);
  }
  const int64_t work = std::min<double>(double(count) * left.size(-1), kMostElements);
  const bool is_layer = options.right_is_weight && batch->empty() && has_columns && is_single_or_half(dtype);
  if (category(dtype) == Category::Complex && left.size(-2) < kLeastComplexRows) return kDeclined;
  Array arrays[] = {{}, std::move(left), std::move(right), options.addend.value_or(Array{})};
  const std::span<const Array> operands(arrays, options.addend ? 4 : 3);
  options.addend.reset();
  if (is_layer && count >= kLeastDeferredElements) {
    runtime::Head head{{operands.begin() + 1, operands.end()}, sizes.size() - 1, work, false};
    head.run = [options](std::span<const Array> inputs, const Array& result, const kernels::Finish*,
                         const BlockVisitor* then) {
      multiply_any({}, inputs, result, options, then);
      return true;
    };
    const Dims strides = contiguous_strides(sizes);
    return defer_head(std::move(head), {sizes, strides}, dtype, strides);
  }
  arrays[0] = Array::empty(sizes, dtype);
  {
    const ReleaseGil unlocked(work);
    perform(operands, [batch = *batch, options](std::span<const Array> arrays) {
      multiply_any(batch, arrays.subspan(1), arrays[0], options, nullptr);
    });
  }
  return new_tensor(arrays[0]);
}

Product matmul(const Array& left, const Array& right) { return multiply(left, right, {}); }

template <int kRank>
bool are_stacks(const Array& left, const Array& right) {
  return left.dim() == kRank && right.dim() == kRank && batch_of(left) == batch_of(right);
}

template <int kRank>
Product strict_product(const Array& left, const Array& right) {
  return are_stacks<kRank>(left, right) ? multiply(left, right, {}) : kDeclined;
}

template <int kRank>
Product strict_product_added(const Array& addend, const Array& left, const Array& right, PyObject* beta,
                             PyObject* alpha) {
  if (!are_stacks<kRank>(left, right) || PyComplex_Check(beta) || PyComplex_Check(alpha)) return kDeclined;
  const Options options{addend, from_python(beta, As<double>{}), from_python(alpha, As<double>{}),
                        kRank == 2};
  return options.alpha != 0 ? multiply(left, right, options) : kDeclined;
}

Product linear(const Array& input, Array weight, const std::optional<Array>& bias) {
  if (weight.dim() > 2) return kDeclined;
  if (weight.dim() == 2) transpose_matrix(weight);
  return multiply(input, weight, {.addend = bias, .right_is_weight = true});
}

Product sum_outer_products(Array left, Array right) {
  if (left.dim() == 0 || right.dim() == 0) return kDeclined;
  fold_rows(left);
  fold_rows(right);
  transpose_matrix(left);
  return multiply(left, right, {});
}

// A row of ones times the rows.
Maybe<Array> sum_rows(Array rows) {
  if (rows.dim() == 0 || rows.dtype > DType::Float64 || !can_multiply(rows, rows.dtype)) return kDeclined;
  fold_rows(rows);
  Array sums = Array::empty({rows.size(1)}, rows.dtype);
  const ReleaseGil unlocked(rows.numel());
  visit_floating(rows.dtype, [&]<class T>(T) {
    const T one(1.f);
    kernels::gemm<T>({1, rows.size(1), rows.size(0)}, {&one, 0, 0}, matrix_at<const T>(rows, {}, 0),
                     {reinterpret_cast<T*>(sums.bytes), 0});
  });
  return sums;
}

const Bindings bindings{
    bind_vouched<matmul>("matmul"),
    bind_vouched<strict_product<2>>("mm"),
    bind_vouched<strict_product<3>>("bmm"),
    bind_vouched<strict_product_added<2>>("addmm"),
    bind_vouched<strict_product_added<3>>("baddbmm"),
    bind_vouched<linear>("linear"),
    bind<sum_outer_products>("sum_outer_products"),
    bind<sum_rows>("sum_rows"),
};

}  // namespace
}  // namespace penlight
