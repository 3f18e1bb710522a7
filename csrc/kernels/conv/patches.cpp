// A tile's lines must be evenly spaced, so what each pixel of a cache-sized run reads is copied into a row.
// Terms are in the order of taps, and then of channels. The packed filters are each group's right tiles.
#include "kernels/conv/patches.h"

#include <numeric>
#include <optional>
#include <vector>

#include "kernels/conv/finisher.h"
#include "kernels/conv/panel.h"

#if defined(__AVX512F__)

namespace penlight::kernels::conv {
namespace {

using amx::kSquareSide, amx::kTileSide, amx::Tiles;

// Filters that stay in the second-level cache meet short runs, which stay in the first. Others are fetched
// again for each run, so theirs are long. No size here affects bits.
constexpr int64_t kMostHeldFilterBytes = 512 << 10;
constexpr int64_t kShortRunBytes = 16 << 10, kMostShortPixels = 3 * kSquareSide;
constexpr int64_t kLongRunBytes = 512 << 10, kMostLongPixels = 8 * kSquareSide;
constexpr int64_t kFinishedChannels = 2 * kSquareSide, kSumsStride = kFinishedChannels + kTileSide;
constexpr int64_t kTasksPerThread = 4, kLeastChunkWork = 1 << 19, kPackGrain = 1 << 15;

// A panel is the filters of up to kSquareSide channels of one group.
class FilterTiles {
 public:
  explicit FilterTiles(const Shape& shape)
      : taps(volume(shape.kernel)),
        sources(round_up(shape.in_channels, 2)),
        depth(taps * sources),
        panels(ceil_div(shape.out_channels, kSquareSide)),
        group_bytes(amx::packed_bytes(shape.out_channels, depth)),
        channels_(shape.out_channels) {}

  int64_t channels_from(int64_t first) const { return std::min(kSquareSide, channels_ - first); }
  int64_t offset(int64_t group, int64_t first) const {
    return group * group_bytes + amx::packed_bytes(first, depth);
  }

  Matrix<const BFloat16> plain(Filters filters, int64_t group, int64_t first) const {
    return {static_cast<const BFloat16*>(filters.data) + (group * channels_ + first) * depth, depth};
  }

  Tiles pack(Filters filters, int64_t group, int64_t first, std::byte* to) const {
    const int64_t count = channels_from(first);
    const Matrix<const BFloat16> rows = plain(filters, group, first);
    if (taps == 1) return amx::pack(amx::Side::kRight, count, depth, rows, to);
    // In the filters' own order, the pairs of a line are neighbouring taps.
    const int64_t tile_bytes = amx::packed_bytes(kTileSide, depth), lines = tile_bytes / kLineBytes;
    const Scratch<std::byte> unsorted(tile_bytes);
    const auto term = [&](int64_t index) {
      const Ints pairs = load(reinterpret_cast<const int32_t*>(unsorted.data() + index / 2 * kLineBytes));
      return (Floats)(index % 2 ? pairs & ~0xFFFF : pairs << 16);
    };
    float* line = reinterpret_cast<float*>(to);
    for (int64_t row = 0; row < count; row += kTileSide) {
      amx::pack(amx::Side::kRight, std::min(kTileSide, count - row), depth, rows.from(row, 0),
                unsorted.data());
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t index = tap; index < depth; index += 2 * taps, line += kTileSide)
          store(line, as_pairs(term(index), term(index + taps)));
      }
      line = std::fill_n(line, (lines - depth / 2) * kTileSide, 0);
    }
    return Tiles::packed(to, amx::steps_of(depth));
  }

  const int64_t taps, sources, depth, panels, group_bytes;

 private:
  const int64_t channels_;
};

// What the pixels read, in pairs of channels.
class Patches {
 public:
  Patches(const Shape& shape, const PaddedSource& source, const FilterTiles& filters)
      : pitch((amx::steps_of(filters.depth) | 1) * kTileSide),  // an odd number of lines uses all of a cache
        shape_(shape),
        source_(source),
        pairs_(filters.sources / 2),
        across_(shape.stride[2] * source.column_stride) {
    const bool are_rows_whole = shape.dilation[2] * source.column_stride == pairs_;
    length_ = are_rows_whole ? shape.kernel[2] * pairs_ : pairs_;
    for (int64_t y = 0; y < shape.kernel[1]; ++y) {
      for (int64_t x = 0; x < (are_rows_whole ? 1 : shape.kernel[2]); ++x)
        stretches_.push_back(y * shape.dilation[1] * source.row_stride +
                             x * shape.dilation[2] * source.column_stride);
    }
  }

  int64_t room_for(int64_t pixels) const { return round_up(pixels, kTileSide) * pitch + kTileSide; }

  Tiles gather(int64_t group, int64_t first, int64_t count, float* room) const {
    int64_t memory[kMostLongPixels];
    const std::span corners(memory, count);
    source_.place_pixels(shape_, first, corners);
    const float* const pairs = source_.data + group * pairs_;
    const auto is_uneven = [&](int64_t corner, int64_t next) { return next - corner != across_; };
    if (stretches_.size() == 1 && (length_ | count) % kTileSide == 0 &&
        std::ranges::adjacent_find(corners, is_uneven) == corners.end())
      return Tiles::in_rows(pairs + corners[0], across_ * sizeof(float));
    const int64_t length = length_;
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      float* to = room + pixel * pitch;
      for (const int64_t stretch : stretches_) {
        const float* from = pairs + corners[pixel] + stretch;
        for_each_vector<float>(length, [&](auto at) { store(to + at.index, at.load(from)); });
        to += length;
      }
      store(to, Floats{});  // fills up the last step
    }
    return Tiles::in_rows(room, pitch * sizeof(float));
  }

  const int64_t pitch;

 private:
  const Shape& shape_;
  const PaddedSource& source_;
  const int64_t pairs_, across_;
  int64_t length_;
  std::vector<int64_t> stretches_;  // of `length_` pairs, from a pixel's corner
};

class PatchProduct {
 public:
  PatchProduct(const Shape& shape, const PaddedSource& source, Filters filters, const float* packed,
               const float* bias, const PixelRows& out)
      : shape_(shape),
        filters_(filters),
        tiles_(shape),
        patches_(shape, source, tiles_),
        packed_(reinterpret_cast<const std::byte*>(packed)),
        bias_(bias),
        out_(out),
        pixels_(shape.batch * volume(shape.output)),
        are_held_(tiles_.group_bytes <= kMostHeldFilterBytes && pixels_ >= shape.out_channels) {}

  void run() {
    const int64_t fitting = (are_held_ ? kShortRunBytes : kLongRunBytes) / (patches_.pitch * sizeof(float));
    const int64_t most = std::clamp(fitting / kSquareSide * kSquareSide, kSquareSide,
                                    are_held_ ? kMostShortPixels : kMostLongPixels);
    const int64_t length = even_part(pixels_, most, kTileSide), runs = ceil_div(pixels_, length);
    const int64_t threads = thread_count(), pieces = shape_.groups * runs;
    const int64_t parts = pieces >= kTasksPerThread * threads
                              ? 1
                              : std::min(tiles_.panels, threads / std::gcd(threads, pieces));
    std::optional<Scratch<float>> temporary;
    if (const int64_t size = tiled_filters_size(shape_);
        !packed_ && runs > 1 && size <= kMostTemporaryFloats) {
      tile_filters(shape_, filters_, temporary.emplace(size).data());
      packed_ = reinterpret_cast<const std::byte*>(temporary->data());
    }
    const int64_t work = length * (tiles_.depth + 4 * kSquareSide) * ceil_div(shape_.out_channels, parts);
    parallel_for(pieces * parts, kLeastChunkWork / work, [&](int64_t begin, int64_t end) {
      const Scratch<float> room(patches_.room_for(length)), sums(round_up(length, kTileSide) * kSumsStride);
      const Scratch<std::byte> panel(packed_ ? 0 : amx::packed_bytes(kSquareSide, tiles_.depth));
      const amx::Registers registers;
      for (int64_t task = begin; task < end; ++task) {
        const auto [group, part, run] = unravel(task, {shape_.groups, parts, runs});
        const int64_t pixel = run * length, count = std::min(length, pixels_ - pixel);
        const Tiles left = patches_.gather(group, pixel, count, room.data());
        const Share own(tiles_.panels, parts, part);
        const int64_t last = std::min(own.end * kSquareSide, shape_.out_channels);
        for (int64_t first = own.begin * kSquareSide; first < last; first += kFinishedChannels) {
          const int64_t channels = std::min(kFinishedChannels, last - first);
          for (int64_t at = 0; at < channels; at += kSquareSide)
            multiply_panel(pixel, count, left, group, first + at, panel.data(), sums.data() + at);
          const Block block{pixel, count, group * shape_.out_channels + first, channels};
          finish_block(sums.data(), kSumsStride, block, out_);
          if (out_.then) (*out_.then)(block);
        }
      }
    });
  }

 private:
  void multiply_panel(int64_t start, int64_t pixels, Tiles left, int64_t group, int64_t first,
                      std::byte* room, float* sums) const {
    const int64_t steps = amx::steps_of(tiles_.depth), channels = tiles_.channels_from(first);
    const Tiles right = packed_ ? Tiles::packed(packed_ + tiles_.offset(group, first), steps)
                                : tiles_.pack(filters_, group, first, room);
    float offsets[kSquareSide] = {};
    if (bias_) std::copy_n(bias_ + group * shape_.out_channels + first, channels, offsets);
    Lookahead ahead = look_at(group, first + channels, ceil_div(pixels, kSquareSide) * steps);
    for (int64_t pixel = 0; pixel < pixels; pixel += kSquareSide) {
      fetch_results(start + pixel, std::min(kSquareSide, pixels - pixel),
                    group * shape_.out_channels + first);
      amx::multiply(
          {pixels - pixel, channels, steps, left.from(pixel), right, {bias_ ? offsets : nullptr, 0}, &ahead},
          sums + pixel * kSumsStride, kSumsStride);
    }
  }

  // The lines that finishing will touch arrive while the tiles multiply.
  void fetch_results(int64_t first, int64_t pixels, int64_t channel) const {
    for (const void* array : {out_.finish.residual, static_cast<const void*>(out_.data)}) {
      for (int64_t pixel = first; array && pixel < first + pixels; ++pixel)
        __builtin_prefetch(static_cast<const BFloat16*>(array) + pixel * out_.channels + channel, 0, 2);
    }
  }

  Lookahead look_at(int64_t group, int64_t first, int64_t turns) const {
    const int64_t channels = tiles_.channels_from(first);
    if (are_held_ || channels == 0) return {};
    if (!packed_) return {channels, tiles_.depth, tiles_.plain(filters_, group, first), turns};
    return {1, amx::packed_bytes(channels, tiles_.depth),
            Matrix<const std::byte>{packed_ + tiles_.offset(group, first), 0}, turns};
  }

  const Shape& shape_;
  const Filters filters_;
  const FilterTiles tiles_;
  const Patches patches_;
  const std::byte* packed_;
  const float* const bias_;
  const PixelRows& out_;
  const int64_t pixels_;
  const bool are_held_;
};

}  // namespace

int64_t tiled_filters_size(const Shape& shape) {
  return shape.groups * FilterTiles(shape).group_bytes / sizeof(float);
}

void tile_filters(const Shape& shape, Filters filters, float* packed) {
  const FilterTiles tiles(shape);
  parallel_for(shape.groups * tiles.panels, kPackGrain / (kSquareSide * tiles.depth),
               [&](int64_t begin, int64_t end) {
                 for (int64_t panel = begin; panel < end; ++panel) {
                   const int64_t group = panel / tiles.panels, first = panel % tiles.panels * kSquareSide;
                   tiles.pack(filters, group, first,
                              reinterpret_cast<std::byte*>(packed) + tiles.offset(group, first));
                 }
               });
}

void correlate_patches(const Shape& shape, const PaddedSource& source, Filters filters, const float* packed,
                       const float* bias, const PixelRows& out) {
  PatchProduct(shape, source, filters, packed, bias, out).run();
}

}  // namespace penlight::kernels::conv

#endif
