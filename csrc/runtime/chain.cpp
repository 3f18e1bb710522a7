#include "runtime/chain.h"

#include <utility>

namespace penlight::runtime {
namespace {

using kernels::Patch;
using Role = Value::Role;

constexpr int64_t kStripFloats = 7 << 10;  // of all values together
constexpr int64_t kLongRow = 96;
constexpr int64_t kLineFloats = kAlignment / sizeof(float);

// Too large for the stack of a thread that a program has made small.
struct alignas(kAlignment) Room {
  float strips[kStripFloats];
  uint16_t narrowed[Tiles::kMostElements];
};

Room& own_room() {
  thread_local std::unique_ptr<Room> room;
  if (!room) room.reset(new Room);
  return *room;
}

}  // namespace

std::optional<std::array<int64_t, 2>> as_matrix(const Geometry& array, const Dims& whole, int inner) {
  const Dims strides = array.strides_over(whole);
  int64_t rows = 1, step = 0;
  for (int dim = whole.size() - 1; dim >= 0; --dim) {
    if (dim == inner || whole[dim] == 1) continue;
    if (rows == 1) step = strides[dim];
    if (strides[dim] != rows * step) return std::nullopt;
    rows *= whole[dim];
  }
  return {{step, strides[inner]}};
}

// One thread's pass over some tiles.
class Chain::Worker {
 public:
  explicit Worker(const Chain& chain) : chain_(chain), room_(own_room()) {}

  Patch patches[kMostValues];  // by value, for the next tile

  void run_tile(int64_t rows, int64_t columns) {
    if (rows > 1 && std::ranges::all_of(chain_.in_memory_, [&](int at) {
          return patches[at].row_step == columns * patches[at].column_step;
        }))
      columns *= std::exchange(rows, 1);
    // Long rows are quicker one by one, where they lie, than gathered.
    const bool is_by_rows = columns >= kLongRow && std::ranges::all_of(chain_.in_memory_, [&](int at) {
                              return is_one_run(patches[at], {.rows = 1});
                            });
    const int64_t width = std::min(columns, chain_.strip_),
                  height = is_by_rows ? 1 : std::min(rows, chain_.strip_ / width);
    spread_constants(height * width);
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width)
        run_strip({row, std::min(height, rows - row), column, std::min(width, columns - column)});
    }
  }

 private:
  float* slot(int value) const { return room_.strips + chain_.slots_[value] * (chain_.strip_ + kLineFloats); }

  static Patch packed(void* start, DType dtype, const Block& strip) {
    return {static_cast<char*>(start), dtype, strip.columns * item_size(dtype), item_size(dtype)};
  }

  Patch patch_at(int value, const Block& strip) const {
    Patch patch = patches[value];
    patch.start += strip.row * patch.row_step + strip.column * patch.column_step;
    return patch;
  }

  static bool is_one_run(const Patch& patch, const Block& strip) {
    return patch.dtype == DType::Float32 && patch.column_step == sizeof(float) &&
           (strip.rows == 1 || patch.row_step == strip.columns * patch.column_step);
  }

  void spread_constants(int64_t count) {
    if (count <= spread_) return;
    for (size_t at = 0; at < chain_.values_.size(); ++at) {
      if (float constant = chain_.values_[at].constant; chain_.values_[at].role == Role::Constant) {
        kernels::copy_tile(packed(slot(at), DType::Float32, {}),
                           {reinterpret_cast<char*>(&constant), DType::Float32}, 1, count);
      }
      places_[at] = slot(at);
    }
    spread_ = count;
  }

  // A row of channels, say, is the same for one strip after another, and is gathered once.
  void read(int value, const Block& strip) {
    const Patch from = patch_at(value, strip);
    places_[value] = is_one_run(from, strip) ? reinterpret_cast<float*>(from.start) : slot(value);
    Gathered& last = gathered_[value];
    if (places_[value] != slot(value) ||
        (last.start == from.start && last.columns == strip.columns && last.rows >= strip.rows))
      return;
    kernels::copy_tile(packed(slot(value), DType::Float32, strip), from, strip.rows, strip.columns);
    last = {from.start, strip.rows, strip.columns};
  }

  void run_strip(const Block& strip) {
    for (int value : chain_.in_memory_) {
      if (chain_.values_[value].role == Role::Read) read(value, strip);
    }
    for (const Step& step : chain_.steps_) {
      const void* operands[Step::kMostOperands];
      for (int at = 0; at < step.kernel->operands; ++at) operands[at] = places_[step.operands[at]];
      const Array& result = chain_.values_[step.result].array;
      const Patch home =
          result.bytes ? patch_at(step.result, strip) : packed(room_.narrowed, result.dtype, strip);
      const bool in_place = result.bytes && is_one_run(home, strip);
      float* const to = places_[step.result] =
          in_place ? reinterpret_cast<float*>(home.start) : slot(step.result);
      step.kernel->float32(strip.rows * strip.columns, to, operands, step.options.data());
      if (in_place || (!result.bytes && result.dtype == DType::Float32)) continue;
      if (!result.bytes && result.dtype == DType::BFloat16) {
        kernels::round_to_bfloat16(to, strip.rows * strip.columns);
        continue;
      }
      const Patch wide = packed(to, DType::Float32, strip);
      kernels::copy_tile(home, wide, strip.rows, strip.columns);
      if (result.dtype != DType::Float32 && &step != &chain_.steps_.back())
        kernels::copy_tile(wide, home, strip.rows, strip.columns);
    }
  }

  struct Gathered {
    const char* start = nullptr;
    int64_t rows, columns;
  };

  const Chain& chain_;
  Room& room_;
  float* places_[kMostValues];
  Gathered gathered_[kMostValues];
  int64_t spread_ = 0;
};

Chain::Chain(std::span<const Value> values, std::span<const Step> steps)
    : values_(values), steps_(steps), slots_{} {
  int used = 0;
  in_memory_.reserve(values.size());
  for (int at = values.size() - 1; at >= 0; --at) {
    if (values[at].role == Role::Unused) continue;
    slots_[at] = used++;
    if (values[at].array.bytes) in_memory_.push_back(at);
  }
  strip_ = std::min(Tiles::kMostElements, kStripFloats / used / kLineFloats * kLineFloats - kLineFloats);
}

void Chain::run() const {
  const Array* arrays[kMostValues];
  std::ranges::transform(in_memory_, arrays, [&](int at) { return &values_[at].array; });
  ManyTiles({arrays, in_memory_.size()}).for_each_chunk([&](ManyTiles::Cursor tile) {
    Worker worker(*this);
    while (tile.next()) {
      for (size_t at = 0; at < in_memory_.size(); ++at) worker.patches[in_memory_[at]] = tile.operand(at);
      worker.run_tile(tile.rows, tile.columns);
    }
  });
}

BlockVisitor Chain::by_blocks(int inner) const {
  std::vector<Patch> wholes;
  for (int at : in_memory_) {
    const Array& array = values_[at].array;
    const auto [down, across] = as_matrix(array, values_.back().array.sizes, inner).value();
    wholes.push_back(
        {array.bytes, array.dtype, down * item_size(array.dtype), across * item_size(array.dtype)});
  }
  return [this, wholes = std::move(wholes)](const Block& block) {
    Worker worker(*this);
    for (size_t at = 0; at < wholes.size(); ++at) {
      Patch& patch = worker.patches[in_memory_[at]] = wholes[at];
      patch.start += block.row * patch.row_step + block.column * patch.column_step;
    }
    worker.run_tile(block.rows, block.columns);
  };
}

}  // namespace penlight::runtime
