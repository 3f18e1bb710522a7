#include "kernels/channel_passes.h"

#include "kernels/accumulate.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kPieceElements = 2048;
// A channel's planes often lie a power of two apart, so a piece takes no more of them than L1 has ways.
constexpr int64_t kPieceSamples = 8;
// How many rows of an (N, C) input make a piece.
constexpr int64_t kPieceRows = 128;
// How many channels a channels-last task takes. Its totals, one row for each lane, must stay in L1.
constexpr int64_t kStripChannels = 128;
// What an element costs, in plain reads.
constexpr int kSumsCost = 2, kMapCost = 2;

using Piece = Pieces::Piece;

// A term is made from the vector at `offset` in the operands, and the centres of its lanes' channels.
template <class T>
struct Element {
  const T* values;
  PENLIGHT_INLINE Vec<T> operator()(int64_t offset, auto at, Vec<T>) const {
    return at.load(values + offset);
  }
};

template <class T>
struct SquaredDeviation {
  const T* input;
  PENLIGHT_INLINE Vec<T> operator()(int64_t offset, auto at, Vec<T> centre) const {
    const Vec<T> deviation = at.load(input + offset) - centre;
    return deviation * deviation;
  }
};

template <class T>
struct WeightedDeviation {
  const T *grad, *input;
  PENLIGHT_INLINE Vec<T> operator()(int64_t offset, auto at, Vec<T> centre) const {
    return at.load(grad + offset) * (at.load(input + offset) - centre);
  }
};

// One piece of some neighbouring channels.
struct Task {
  Piece piece;
  int64_t first_channel;
  int channels;
};

template <class T, class Term>
void sum_planes(const ChannelShape& shape, const Task& task, Term term, const T* centres, T* sums) {
  const Piece piece = task.piece;
  const int64_t sample_size = shape.channels * shape.positions;
  const Vec<T> totals = fold_rows<Add, T>(task.channels, [&](int channel) PENLIGHT_LAMBDA {
    const Vec<T> centre = splat(centres ? centres[channel] : 0);
    int64_t offset = piece.first_sample * sample_size + (task.first_channel + channel) * shape.positions +
                     piece.first_position;
    Vec<T> total{};
    for (int64_t sample = 0; sample < piece.samples; ++sample, offset += sample_size) {
      total = accumulate<Add>(total, 0, piece.positions,
                              [&](auto at) PENLIGHT_LAMBDA { return term(offset, at, centre); });
    }
    return total;
  });
  store_first(sums, totals, task.channels);
}

// Keeps a row of totals for each lane of sum_planes(), and folds the rows as that folds its lanes.
template <class T, class Term>
void sum_channels_last(const Pieces& pieces, const Task& task, Term term, const T* centres, T* sums) {
  const Piece piece = task.piece;
  const int64_t channels = pieces.shape.channels, width = task.channels;
  const int lanes = pieces.deals_positions ? kLanes<T> : 1;
  alignas(kVectorBytes) T totals[kLanes<T>][kStripChannels], own_centres[kStripChannels] = {};
  if (centres) std::copy_n(centres, width, own_centres);
  for (int lane = 0; lane < lanes; ++lane) clear_columns<Add>(totals[lane], width);

  for (int64_t sample = piece.first_sample; sample < piece.first_sample + piece.samples; ++sample) {
    const int64_t origin =
        (sample * pieces.shape.positions + piece.first_position) * channels + task.first_channel;
    // A step gives each lane four rows, or the rest one at a time: the tail never joins a group of four.
    for (int64_t position = 0; position < piece.positions;) {
      const int rows = position + 4 * lanes <= piece.positions ? 4 : 1;
      for (int lane = 0; lane < lanes && position + lane < piece.positions; ++lane) {
        accumulate_columns<Add>(totals[lane], rows, width, [&](int64_t row, auto at) PENLIGHT_LAMBDA {
          return term(origin + (position + row * lanes + lane) * channels, at, load(own_centres + at.index));
        });
      }
      position += rows * lanes;
    }
  }
  for (int half = lanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      for (int64_t column = 0; column < width; column += kLanes<T>) {
        store(totals[lane] + column, load(totals[lane] + column) + load(totals[lane + half] + column));
      }
    }
  }
  std::copy_n(totals[0], width, sums);
}

template <class T, class Term>
[[gnu::noinline]] void sum_piece(const Pieces& pieces, const Task& task, Term term, const T* centres,
                                 T* sums) {
  if (pieces.shape.channels_last) return sum_channels_last(pieces, task, term, centres, sums);
  sum_planes(pieces.shape, task, term, centres, sums);
}

// Calls `body(task, slot)` on all threads; `slot` is where the task's results go in a table of pieces by
// channels.
template <class T, class Body>
void parallel_tasks(const Pieces& pieces, const Body& body) {
  const int64_t channels = pieces.shape.channels;
  const int64_t block = std::min<int64_t>(
      channels, pieces.shape.channels_last ? kStripChannels : batch_rows<T>(pieces.largest()));
  const int64_t blocks = ceil_div(channels, block),
                grain = kChunkElements / (block * pieces.largest() * kSumsCost);
  parallel_for(pieces.count() * blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t piece = index / blocks, first = index % blocks * block;
      body(Task{pieces[piece], first, static_cast<int>(std::min(block, channels - first))},
           piece * channels + first);
    }
  });
}

// Maps `length` neighbouring elements. `coefficient(values, at)` gives each lane the value of its channel.
template <bool kWithGrad, class T, class Coefficient>
PENLIGHT_INLINE void map_run(ChannelMap<T> map, int64_t offset, int64_t length, T* result,
                             const Coefficient& coefficient) {
  for_each_vector<T>(length, [&](auto at) PENLIGHT_LAMBDA {
    const Vec<T> centred = at.load(map.input + offset) - coefficient(map.mean, at);
    Vec<T> mapped = fma(centred, coefficient(map.slope, at), coefficient(map.shift, at));
    if constexpr (kWithGrad)
      mapped = fma(at.load(map.grad + offset), coefficient(map.grad_factor, at), mapped);
    at.store(result + offset, mapped);
  });
}

template <bool kWithGrad, class T>
void map_planes(const Pieces& pieces, const ChannelMap<T>& map, int64_t begin, int64_t end, T* result) {
  const int64_t channels = pieces.shape.channels, positions = pieces.shape.positions;
  const int64_t period = pieces.sample_stride ? pieces.shape.samples * channels : channels;
  for (int64_t plane = begin, slot = begin % period; plane < end;
       ++plane, slot = slot + 1 == period ? 0 : slot + 1) {
    // Copies that the stores cannot alias, so that they stay in registers.
    const T mean = map.mean[slot], slope = map.slope[slot], shift = map.shift[slot];
    const T factor = kWithGrad ? map.grad_factor[slot] : 0;
    map_run<kWithGrad, T>({map.input, &mean, &slope, &shift, map.grad, &factor}, plane * positions, positions,
                          result, [](const T* value, auto) PENLIGHT_LAMBDA { return splat(*value); });
  }
}

template <bool kWithGrad, class T>
void map_positions(const Pieces& pieces, const ChannelMap<T>& map, int64_t begin, int64_t end, T* result) {
  const int64_t channels = pieces.shape.channels, positions = pieces.shape.positions;
  for (int64_t sample = begin / positions, row = begin; row < end; ++sample) {
    const int64_t slot = sample * pieces.sample_stride, stop = std::min(end, (sample + 1) * positions);
    for (; row < stop; ++row) {
      map_run<kWithGrad>(map, row * channels, channels, result,
                         [&](const T* values, auto at) PENLIGHT_LAMBDA { return at.load(values + slot); });
    }
  }
}

}  // namespace

Pieces::Pieces(const ChannelShape& given, bool by_sample)
    : shape(given), sample_stride(by_sample ? given.channels : 0), deals_positions(given.positions > 1) {
  if (!deals_positions) {
    shape.channels_last = true;
    if (!by_sample) std::swap(shape.samples, shape.positions);
  }
  span_ = std::min(shape.positions, deals_positions ? kPieceElements : kPieceRows);
  band_ = by_sample ? 1 : std::min({shape.samples, kPieceElements / span_, kPieceSamples});
  spans_ = ceil_div(shape.positions, span_);
  bands_ = ceil_div(shape.samples, band_);
}

Piece Pieces::operator[](int64_t index) const {
  const int64_t sample = index / spans_ * band_, position = index % spans_ * span_;
  return {sample, std::min(band_, shape.samples - sample), position,
          std::min(span_, shape.positions - position)};
}

template <class T>
void piece_moments(const Pieces& pieces, const T* input, T* means, T* squared_deviations) {
  parallel_tasks<T>(pieces, [&](const Task& task, int64_t slot) {
    sum_piece<T>(pieces, task, Element<T>{input}, nullptr, means + slot);
    const T count = task.piece.samples * task.piece.positions;
    for_each_vector<T>(task.channels, [&](auto at) PENLIGHT_LAMBDA {
      at.store(means + slot, at.load(means + slot) / count);
    });
    sum_piece<T>(pieces, task, SquaredDeviation<T>{input}, means + slot, squared_deviations + slot);
  });
}

template <class T>
void piece_gradient_sums(const Pieces& pieces, const T* grad, const T* input, const T* mean, T* sums,
                         T* products) {
  parallel_tasks<T>(pieces, [&](const Task& task, int64_t slot) {
    const T* centres = mean + task.piece.first_sample * pieces.sample_stride + task.first_channel;
    sum_piece<T>(pieces, task, WeightedDeviation<T>{grad, input}, centres, products + slot);
    sum_piece<T>(pieces, task, Element<T>{grad}, nullptr, sums + slot);
  });
}

template <class T>
void map_channels(const Pieces& pieces, const ChannelMap<T>& map, T* result) {
  const auto [samples, channels, positions, channels_last] = pieces.shape;
  const auto map_runs = channels_last ? (map.grad ? map_positions<true, T> : map_positions<false, T>)
                                      : (map.grad ? map_planes<true, T> : map_planes<false, T>);
  const int64_t runs = samples * (channels_last ? positions : channels),
                length = channels_last ? channels : positions;
  parallel_for(runs, kChunkElements / (round_up(length, kLanes<T>) * kMapCost),
               [&](int64_t begin, int64_t end) { map_runs(pieces, map, begin, end, result); });
}

#define PENLIGHT_INSTANTIATE(T)                                                           \
  template void piece_moments(const Pieces&, const T*, T*, T*);                           \
  template void piece_gradient_sums(const Pieces&, const T*, const T*, const T*, T*, T*); \
  template void map_channels(const Pieces&, const ChannelMap<T>&, T*);

PENLIGHT_INSTANTIATE(float)
PENLIGHT_INSTANTIATE(double)

}  // namespace penlight::kernels
