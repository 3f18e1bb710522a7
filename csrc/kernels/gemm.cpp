// Brings a product into the form that the methods take, and shares it among threads.
#include <bit>
#include <optional>

#include "kernels/amx/product.h"
#include "kernels/extensions.h"
#include "kernels/gemm_methods.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels {
namespace {

// Work is counted in multiply-adds. Fetching or packing an element takes as long as this many of them.
constexpr int64_t kElementWork = 16;
constexpr int64_t kWorkPerThread = 1 << 19;
constexpr int64_t kWorkPerProduct = 1 << 12;  // the fixed cost of a call
constexpr int64_t kLaterThreadsPerWork = 3;   // once the hand-off is paid, more threads cost little
constexpr int64_t kChunksPerThread = 4;
constexpr int64_t kElementsPerChunk = 1 << 15;

// Packing a right operand takes as long as this many rows of the product.
constexpr int64_t kRowsForPacking = 8;
constexpr int64_t kMostTurnedRows = 256, kLeastTurnedElements = 1 << 14, kTurningCost = 4;

constexpr int64_t kPieceElements = 1 << 15, kWholeSquares = 8 * kTileRows;
constexpr int64_t kLeastPieceColumns = 128, kLeastPieceWork = 1 << 23;

// A small output of a great depth is summed in segments, which threads can share. These affect bits.
constexpr int64_t kMostSegmentedOutputs = 128 * 128;
constexpr int64_t kMostSegmentedThinColumns = 64;
constexpr int64_t kLeastSegmentDepth = 1024;
constexpr int64_t kMostSegments = 16;

constexpr int64_t kLeastTiledWork = 1 << 14;  // for AMX, which sums in an order of its own

// These three give the same answer for the transposed product.
bool is_thin(ProductShape shape) {
  return std::min(shape.rows, shape.columns) <= kMostThinRows && shape.depth >= kLeastThinDepth;
}

double work_of(ProductShape shape) {
  const auto [fewer, more] = std::minmax(shape.rows, shape.columns);
  return double(std::max(fewer, kElementWork)) * more * (shape.depth + kElementWork);
}

int64_t segments_of(ProductShape shape) {
  if (shape.depth < 2 * kLeastSegmentDepth || shape.rows * shape.columns > kMostSegmentedOutputs) return 1;
  if (is_thin(shape) && std::max(shape.rows, shape.columns) > kMostSegmentedThinColumns) return 1;
  const int64_t wanted = std::min<double>(work_of(shape) / kWorkPerThread, shape.depth / kLeastSegmentDepth);
  return std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, 1, kMostSegments));
}

int64_t threads_for(ProductShape shape, Threads threads) {
  const double affordable = work_of(shape) / kWorkPerThread;
  return threads == Threads::Caller || affordable < 2
             ? 1
             : std::min<double>(kLaterThreadsPerWork * affordable, thread_count());
}

// The part of the output that each thread takes. A thread packs what it reads for itself: fetching a panel
// from another core's cache is no quicker than packing it, and would need a barrier for every block.
template <class T>
ProductShape share_of(ProductShape shape, int64_t threads, bool packs_left) {
  ProductShape best = shape;
  int64_t least = INT64_MAX;
  for (int64_t down = threads; down >= 1; --down) {
    const int64_t rows = std::min(shape.rows, round_up(ceil_div(shape.rows, down), kTileRows));
    const int64_t columns =
        std::min(shape.columns, round_up(ceil_div(shape.columns, threads / down), kPanelColumns<T>));
    const int64_t cost = (rows + kElementWork) * (columns + (packs_left ? kElementWork : kElementWork / 2));
    if (cost < least) {
      least = cost;
      best = {rows, columns, shape.depth};
    }
  }
  return best;
}

template <class Body>
void for_each_chunk(int64_t chunks, bool parallel, const Body& body) {
  if (parallel) return parallel_chunks(chunks, body);
  for (int64_t chunk = 0; chunk < chunks; ++chunk) body(chunk);
}

// Calls `body(first_row, rows)` over a matrix.
template <class Body>
void for_each_slab(int64_t rows, int64_t columns, Threads threads, const Body& body) {
  const int64_t grain = round_up(ceil_div(kElementsPerChunk, std::max<int64_t>(columns, 1)), kLanes<float>);
  for_each_chunk(ceil_div(rows, grain), threads == Threads::Pool,
                 [&](int64_t slab) { body(slab * grain, std::min(grain, rows - slab * grain)); });
}

template <class T>
void add_segments(ProductShape shape, int64_t segments, const T* partials, const Output<T>& out) {
  const Vec<T> alpha = splat(out.alpha);
  for (int64_t row = 0; row < shape.rows; ++row) {
    const Output<T> to = out.from(row, 0);
    for_each_vector<T>(shape.columns, [&](auto at) {
      Vec<T> sum{};
      for (int64_t segment = 0; segment < segments; ++segment) {
        sum += at.load(partials + (segment * shape.rows + row) * shape.columns);
      }
      at.store(to.data, to.addend ? fma(alpha, sum, at.load(to.addend)) : alpha * sum);
    });
  }
}

template <class Right>
bool has_contiguous_columns(const Right& right) {
  return requires { right.column_stride; } && right.row_stride == 1;
}

template <class T, class Left, class Right>
using Method = void (*)(ProductShape, Left, Right, const Destination<T>&);

template <class T, class Left, class Right>
void share_out(Method<T, Left, Right> method, ProductShape shape, int64_t segments, Left left, Right right,
               const Destination<T>& to, Threads threads) {
  const int64_t thread_total = threads_for(shape, threads);
  if (segments > 1) {
    const int64_t length = round_up(ceil_div(shape.depth, segments), kTurnDepth<T>);
    const int64_t size = shape.rows * shape.columns;
    const Scratch<T> partials(segments * size);
    for_each_chunk(segments, thread_total > 1, [&](int64_t segment) {
      const int64_t start = segment * length;
      method(shape.part(shape.rows, shape.columns, std::min(length, shape.depth - start)),
             left.from(0, start), right.from(start, 0), {{partials.data() + segment * size, shape.columns}});
    });
    Output<T> out = to.out;
    if (!out.data) std::tie(out.data, out.stride) = std::pair(partials.data(), shape.columns);
    add_segments(shape, segments, partials.data(), out);
    return to.deliver(shape.rows, shape.columns, {out.data, out.stride});
  }
  if (thread_total == 1) return method(shape, left, right, to);
  ProductShape share = shape;
  // Where that packs nothing twice, threads that get ahead can take small pieces from the others.
  const auto columns_of_piece = [&](int64_t step) {
    const int64_t pieces = std::max<int64_t>(shape.columns * shape.depth / thread_total / kPieceElements, 1);
    return round_up(ceil_div(shape.columns, thread_total * pieces), step);
  };
  if constexpr (std::is_same_v<Left, TurnedRows<T>>) {
    share.columns =
        columns_of_piece(shape.columns >= thread_total * kWholeSquares ? kWholeSquares : kTileRows);
  } else if constexpr (std::is_same_v<Left, Matrix<const BFloat16>>) {
    share = amx::share_of(shape, thread_total);
  } else if (is_thin(shape) && has_contiguous_columns(right)) {
    share.columns = columns_of_piece(kLanes<T>);
  } else {
    share = share_of<T>(shape, thread_total, left.column_stride != 1);
    if (left.column_stride == 1) {
      const int64_t wanted = std::max(kLeastPieceColumns, kLeastPieceWork / (share.rows * shape.depth + 1));
      share.columns = even_part(share.columns, round_up(wanted, kPanelColumns<T>), kPanelColumns<T>);
    }
  }
  const int64_t across = ceil_div(shape.columns, share.columns);
  parallel_chunks(ceil_div(shape.rows, share.rows) * across, [&](int64_t chunk) {
    const int64_t row = chunk / across * share.rows, column = chunk % across * share.columns;
    method(shape.part(std::min(share.rows, shape.rows - row), std::min(share.columns, shape.columns - column),
                      shape.depth),
           left.from(row, 0), right.from(0, column), to.from(row, column));
  });
}

// Whether the lanes that few rows leave idle cost less than packing the right operand would.
template <class T>
bool turns_over(ProductShape shape, Matrix<const T> right) {
  return right.row_stride == 1 && right.column_stride != 1 && shape.rows <= kMostTurnedRows &&
         shape.columns >= 2 * shape.rows && shape.columns * shape.depth >= kLeastTurnedElements &&
         round_up(shape.rows, kLanes<T>) <= shape.rows + kRowsForPacking;
}

// Any product but a thin one.
template <class T, class Stored>
void multiply_wide(ProductShape shape, Matrix<const T> left, Matrix<const Stored> right,
                   const Destination<T>& to, Threads threads) {
  if constexpr (std::is_same_v<T, Stored>) {
    if (turns_over(shape, right)) {
      const Scratch<T> memory(Panels<T>::packed_size(shape.depth, shape.rows));
      const auto panels = Panels<T>::packed(memory.data(), shape.depth, shape.rows);
      for_each_slab(shape.depth, kTurningCost * shape.rows, threads, [&](int64_t first, int64_t count) {
        for (int64_t row = 0; row < shape.rows; row += kPanelColumns<T>) {
          pack_rows(count, std::min(kPanelColumns<T>, shape.rows - row), left.from(row, first).transposed(),
                    const_cast<T*>(panels.from(first, row).data), panels.row_stride);
        }
      });
      return share_out(multiply_turned<T>, shape, segments_of(shape), TurnedRows<T>{panels}, right, to,
                       threads);
    }
  }
  share_out(multiply_blocked<T, Matrix<const Stored>>, shape, segments_of(shape), left, right, to, threads);
}

// A copy of a matrix in the type of its sums, with contiguous rows.
template <class T>
struct Widened {
  template <class Stored>
  Widened(int64_t rows, int64_t columns, Matrix<const Stored> from, Threads threads)
      : stride(round_up(columns, kLanes<T>)), memory(rows * stride) {
    if (!from.data) return;
    for_each_slab(rows, columns, threads, [&](int64_t first, int64_t count) {
      pack_rows(count, columns, from.from(first, 0), memory.data() + first * stride, stride);
    });
  }

  const int64_t stride;
  const Scratch<T> memory;
};

// A bfloat16 matrix whose depth runs along its rows, as floats that each hold a pair of neighbours.
class Pairs {
 public:
  Pairs(int64_t rows, int64_t depth, Matrix<const BFloat16> from, Threads threads) {
    const bool are_whole = (depth | from.row_stride | reinterpret_cast<uintptr_t>(from.data) / 2) % 2 == 0;
    if (from.column_stride == 1 && are_whole) {
      matrix = {reinterpret_cast<const float*>(from.data), from.row_stride / 2};
    } else if (from.row_stride == 1) {
      interleave_columns(rows, depth, from, threads);
    } else {
      gather_rows(rows, depth, from, threads);
    }
  }

  Matrix<const float> matrix;

 private:
  void interleave_columns(int64_t rows, int64_t depth, Matrix<const BFloat16> from, Threads threads) {
    const int64_t pairs = ceil_div(depth, 2), stride = round_up(rows, kLanes<float>);
    float* const to = memory_.emplace(pairs * stride).data();
    for_each_slab(pairs, rows, threads, [&](int64_t first, int64_t count) {
      for (int64_t pair = first; pair < first + count; ++pair) {
        const BFloat16* even = from.from(0, 2 * pair).data;
        for_each_vector<float>(rows, [&](auto at) {
          const Floats odd = 2 * pair + 1 < depth ? load_widened(even + from.column_stride, at) : Floats{};
          store(to + pair * stride + at.index, as_pairs(load_widened(even, at), odd));
        });
      }
    });
    matrix = {to, 1, stride};
  }

  void gather_rows(int64_t rows, int64_t depth, Matrix<const BFloat16> from, Threads threads) {
    const int64_t stride = ceil_div(depth, 2);
    float* const memory = memory_.emplace(rows * stride).data();
    const Matrix<BFloat16> to{reinterpret_cast<BFloat16*>(memory), 2 * stride};
    for_each_slab(rows, depth, threads, [&](int64_t first, int64_t count) {
      for (int64_t row = first; row < first + count; ++row) to(row, 2 * stride - 1).bits = 0;
      copy_tile(patch_of(to.from(first, 0)), patch_of(from.from(first, 0)), count, depth);
    });
    matrix = {memory, stride};
  }

  std::optional<Scratch<float>> memory_;
};

// Calls `compute(Destination)`, through scratch memory where the result or the addend cannot be used in
// place.
template <class Stored, class Compute>
void with_output(ProductShape shape, Matrix<Stored> out, const Epilogue<Stored>& epilogue, Threads threads,
                 const Compute& compute) {
  using T = SumOf<Stored>;
  constexpr bool kNative = std::is_same_v<T, Stored>;
  const auto contiguous = [&](auto matrix) { return matrix.column_stride == 1 || shape.columns == 1; };
  Output<T> output{.alpha = epilogue.alpha};
  std::optional<Widened<T>> addend, result;

  if (const Matrix<const Stored> given = epilogue.addend; given.data && epilogue.beta != 0) {
    if (kNative && contiguous(given) && epilogue.beta == 1) {
      output.addend = reinterpret_cast<const T*>(given.data);
      output.addend_stride = given.row_stride;
    } else {
      addend.emplace(given.row_stride ? shape.rows : 1, shape.columns, given, threads);
      if (epilogue.beta != 1) {
        for (T& value : addend->memory.span()) value *= epilogue.beta;
      }
      output.addend = addend->memory.data();
      output.addend_stride = given.row_stride ? addend->stride : 0;
    }
  }
  const bool in_place = kNative && contiguous(out);
  if (in_place) {
    output.data = reinterpret_cast<T*>(out.data);
    output.stride = out.row_stride;
  } else if (is_thin(shape)) {
    output.data = result.emplace(shape.rows, shape.columns, Matrix<const T>{}, threads).memory.data();
    output.stride = result->stride;
  }
  if (in_place && !epilogue.then) return compute(Destination<T>{output});
  const auto store_block = [&](const Block& block, Matrix<T> sums) {
    if (!in_place)
      copy_tile(patch_of(out.from(block.row, block.column)), patch_of(sums), block.rows, block.columns);
    if (epilogue.then) (*epilogue.then)(block);
  };
  const typename Destination<T>::Sink sink = std::cref(store_block);
  compute(Destination<T>{output, &sink});
}

}  // namespace

template <class Stored>
void gemm(ProductShape shape, Matrix<const Stored> left, Matrix<const Stored> right, Matrix<Stored> out,
          const Epilogue<Stored>& epilogue, Threads threads) {
  using T = SumOf<Stored>;
  if (shape.rows == 0 || shape.columns == 0) return;
  const bool thin = is_thin(shape);
  const bool column_major = out.row_stride == 1 && out.column_stride != 1 && shape.columns > 1;
  if (thin ? shape.rows > shape.columns : column_major) {
    const BlockVisitor turned_back = [&](const Block& block) {
      (*epilogue.then)({block.column, block.columns, block.row, block.rows});
    };
    return gemm<Stored>(
        {shape.columns, shape.rows, shape.depth}, right.transposed(), left.transposed(), out.transposed(),
        {epilogue.addend.transposed(), epilogue.alpha, epilogue.beta, epilogue.then ? &turned_back : nullptr},
        threads);
  }
  if (shape.depth == 1) left.column_stride = 1;

  with_output(shape, out, epilogue, threads, [&](const Destination<T>& to) {
    if constexpr (std::is_same_v<Stored, BFloat16> && amx::kIsBuilt) {
      if (!thin && 1.0 * shape.rows * shape.columns * shape.depth >= kLeastTiledWork && has_matrix_tiles())
        return share_out(amx::multiply_matrices, shape, segments_of(shape), left, right, to, threads);
    }
    if constexpr (std::is_same_v<Stored, BFloat16> && kMayBePaired<T>) {
      if (!thin && shape.depth > 0 && has_bfloat16_dots()) {
        const Pairs rows(shape.rows, shape.depth, left, threads);
        const Pairs columns(shape.columns, shape.depth, right.transposed(), threads);
        return multiply_wide({shape.rows, shape.columns, ceil_div(shape.depth, 2), true}, rows.matrix,
                             columns.matrix.transposed(), to, threads);
      }
    }
    Matrix<const T> rows{reinterpret_cast<const T*>(left.data), left.row_stride, left.column_stride};
    std::optional<Widened<T>> copy;
    if (!std::is_same_v<T, Stored> || (thin && left.column_stride != 1)) {
      copy.emplace(shape.rows, shape.depth, left, threads);
      rows = {copy->memory.data(), copy->stride};
    }
    thin ? share_out(multiply_thin<Stored>, shape, segments_of(shape), rows, right, to, threads)
         : multiply_wide(shape, rows, right, to, threads);
  });
}

int64_t products_per_chunk(int64_t count, ProductShape shape) {
  const double work = work_of(shape) + kWorkPerProduct;
  if (work * count < 2 * kWorkPerThread) return std::max<int64_t>(count, 1);
  const int64_t threads = thread_count();
  const bool even = count % threads == 0 || count >= kChunksPerThread * threads;
  if (!even && threads_for(shape, Threads::Pool) >= std::min(threads, count + 1)) return 0;
  return std::max<int64_t>(kWorkPerThread / kChunksPerThread / work, 1);
}

template <class T>
PackedMatrix<T>::PackedMatrix(int64_t depth, int64_t columns, Matrix<const T> right, Threads threads)
    : depth_(depth), columns_(columns), owned_(size(depth, columns)), panels_(owned_->data()) {
  pack(depth, columns, right, owned_->data(), threads);
}

// The extra vector lets a range that starts within the last panel be read in whole vectors.
template <class T>
int64_t PackedMatrix<T>::size(int64_t depth, int64_t columns) {
  return Panels<T>::packed_size(depth, columns) + kLanes<T>;
}

template <class T>
void PackedMatrix<T>::pack(int64_t depth, int64_t columns, Matrix<const T> right, T* memory,
                           Threads threads) {
  const auto layout = Panels<T>::packed(memory, depth, columns);
  std::fill(memory + columns / kPanelColumns<T> * layout.panel_stride, memory + size(depth, columns), T{0});
  const int64_t panels = ceil_div(columns, kPanelColumns<T>);
  for_each_chunk(panels, threads == Threads::Pool && depth * columns > kElementsPerChunk, [&](int64_t panel) {
    const int64_t first = panel * kPanelColumns<T>;
    pack_rows(depth, std::min(kPanelColumns<T>, columns - first), right.from(0, first),
              memory + panel * layout.panel_stride, layout.row_stride);
  });
}

template <class T>
int64_t PackedMatrix<T>::panel_columns() {
  return kPanelColumns<T>;
}

template <class T>
void PackedMatrix<T>::multiply(int64_t rows, Matrix<const T> left, int64_t first, int64_t count,
                               Matrix<T> out, const Epilogue<T>& epilogue, Threads threads) const {
  if (rows == 0 || count == 0) return;
  const auto panels = Panels<T>::packed(panels_, depth_, columns_);
  const int64_t segments = segments_of({rows, columns_, depth_});
  const int64_t lead = std::min(count, round_up(first, kPanelColumns<T>) - first);
  with_output({rows, count, depth_}, out, epilogue, threads, [&](const Destination<T>& output) {
    for (const auto& [from, to] : {std::pair{int64_t{0}, lead}, std::pair{lead, count}}) {
      if (from == to) continue;
      share_out(multiply_blocked<T, Panels<T>>, {rows, to - from, depth_}, segments, left,
                panels.from(0, first + from), output.from(0, from), threads);
    }
  });
}

// Thin products are summed in another order.
template <class T>
bool gains_from_packing(ProductShape shape, Matrix<const T> right) {
  return !is_thin(shape) && !turns_over(shape, right);
}

#define PENLIGHT_INSTANTIATE(T) \
  template void gemm(ProductShape, Matrix<const T>, Matrix<const T>, Matrix<T>, const Epilogue<T>&, Threads);
PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)
PENLIGHT_INSTANTIATE(Half)
PENLIGHT_INSTANTIATE(BFloat16)
template bool gains_from_packing(ProductShape, Matrix<const float>);
template bool gains_from_packing(ProductShape, Matrix<const double>);
template class PackedMatrix<float>;
template class PackedMatrix<double>;

}  // namespace penlight::kernels
