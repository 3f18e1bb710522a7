// For a row of windows, vectors first find the winner of each column, and then the columns compete.
#include "kernels/window_argmax.h"

#include <limits>
#include <vector>

#include "core/memory.h"
#include "core/thread_pool.h"
#include "kernels/accumulate.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kGrain = 1 << 14;

template <class T>
using BitsOf = ElementOf<decltype(Vec<T>{} < Vec<T>{})>;

// Each column's winner becomes a pair of integers, and the largest pair wins a window. The first is ordered
// as the values are, with NaN on top. The second is the place of a NaN, or else the place's complement.
template <class T>
void rank_columns(const T* volume, std::span<const int64_t> lines, int64_t width, BitsOf<T>* ranks,
                  BitsOf<T>* places) {
  using Bits = BitsOf<T>;
  constexpr Bits kTop = std::numeric_limits<Bits>::max();
  for_each_vector<T>(width, [&](auto at) {
    Vec<T> best = at.load(volume + lines[0]);
    Vec<Bits> place = splat(Bits(lines[0]));
    for (const int64_t line : lines.subspan(1)) {
      const Vec<T> values = at.load(volume + line);
      const auto larger = values > best, undefined = values != values;
      place = larger ? splat(Bits(line)) : place, best = larger ? values : best;
      place = undefined ? splat(Bits(line)) : place, best = undefined ? values : best;
    }
    place += lane_indices<T>() + Bits(at.index);
    const Vec<Bits> bits = (Vec<Bits>)best;
    store(ranks + at.index, best != best ? splat(kTop) : bits < 0 ? -(bits & kTop) : bits);
    store(places + at.index, best != best ? place : ~place);
  });
}

template <class Bits>
int64_t winner(std::span<const int64_t> taps, const Bits* ranks, const Bits* places) {
  constexpr Bits kNone = std::numeric_limits<Bits>::min();
  Bits best = kNone, place = kNone;
  while (!taps.empty() && taps.back() < 0) taps = taps.first(taps.size() - 1);
  const int64_t count = taps.size();
  if (count >= kLanes<Bits> && taps[0] >= 0 &&
      taps.back() - taps[0] == count - 1) {  // a run, since taps rise
    ranks += taps[0], places += taps[0];
    const auto largest = [&](const auto& term) {
      return fold_lanes(accumulate_row<Larger, Bits>(count, term), Larger{});
    };
    best = largest([&](auto at) { return at.load(ranks); });
    place = largest([&](auto at) { return at.load(ranks) == best ? at.load(places) : splat(kNone); });
    return place < 0 ? ~place : place;
  }
  for (const int64_t tap : taps) {
    if (tap >= 0) best = std::max(best, Bits(ranks[tap]));
  }
  for (const int64_t tap : taps) {
    if (tap < 0) continue;
    const Bits ties = -Bits(ranks[tap] == best);
    place = std::max(place, Bits((places[tap] & ties) | (kNone & ~ties)));
  }
  return best == kNone ? -1 : place < 0 ? ~place : place;
}

}  // namespace

template <class T>
void window_argmax(int64_t volumes, TapTable slices, TapTable rows, TapTable columns, const T* input,
                   int64_t* positions) {
  const int64_t width = columns.size, padded = round_up(width, kLanes<T>);
  const int64_t grain = kGrain / slices.width / rows.width / padded + 1;
  parallel_for(volumes * slices.outputs * rows.outputs, grain, [&](int64_t begin, int64_t end) {
    const Scratch<BitsOf<T>> memory(2 * padded);
    BitsOf<T>*const ranks = memory.data(), *const places = ranks + padded;
    std::vector<int64_t> lines;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t plane = task / rows.outputs;
      lines.clear();
      for (const int64_t slice : slices[plane % slices.outputs]) {
        for (const int64_t row : rows[task % rows.outputs]) {
          if (slice >= 0 && row >= 0) lines.push_back((slice * rows.size + row) * width);
        }
      }
      const T* volume = input + plane / slices.outputs * slices.size * rows.size * width;
      if (!lines.empty()) rank_columns<T>(volume, lines, width, ranks, places);
      for (int64_t column = 0; column < columns.outputs; ++column)
        positions[task * columns.outputs + column] =
            lines.empty() ? -1 : winner(columns[column], ranks, places);
    }
  });
}

template void window_argmax(int64_t, TapTable, TapTable, TapTable, const float*, int64_t*);
template void window_argmax(int64_t, TapTable, TapTable, TapTable, const double*, int64_t*);

}  // namespace penlight::kernels
