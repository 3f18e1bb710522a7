// The packed filters are [group][panel][source channel or pair][tap][channel of the panel].
#include "kernels/conv/channels_last.h"

#include <optional>

#include "kernels/conv/finisher.h"
#include "kernels/conv/panel.h"
#include "kernels/conv/patches.h"
#include "kernels/gemm_tile.h"

namespace penlight::kernels::conv {
namespace {

// A shallow bfloat16 sum is finished while it is in the first-level cache. A deep one wants many pixels for
// each weight, and so does a float32 one, which is finished in the registers.
constexpr int64_t kMostShallowPixels = 96, kMostDeepPixels = 240, kLeastDeepTerms = 128;
constexpr int64_t kLeastPixels = 24, kTasksPerThread = 2;
constexpr int64_t kLeastChunkWork = 1 << 17, kPixelsForPacking = 8, kPackGrain = 1 << 14;

// How the result's channels are cut into panels. An even number of nearly equal ones shares out well.
class FilterPanels {
 public:
  FilterPanels(const Shape& shape, bool is_paired)
      : taps(volume(shape.kernel)),
        sources(is_paired ? ceil_div(shape.in_channels, 2) : shape.in_channels),
        terms(sources * taps),
        shape_(shape),
        vectors_(ceil_div(shape.out_channels, kWidth)),
        per_group_(vectors_ <= kPanelVectors ? 1 : round_up(ceil_div(vectors_, kPanelVectors), 2)) {}

  struct Panel {
    int64_t group, first, channels, width, offset;  // `first` counts over all groups
  };

  int64_t count() const { return shape_.groups * per_group_; }
  int64_t size() const { return shape_.groups * vectors_ * kWidth * terms; }

  Panel operator[](int64_t index) const {
    const int64_t group = index / per_group_;
    const Share share(vectors_, per_group_, index % per_group_);
    const int64_t first = share.begin * kWidth, width = share.size() * kWidth;
    return {group, group * shape_.out_channels + first, std::min(width, shape_.out_channels - first), width,
            (group * vectors_ * kWidth + first) * terms};
  }

  // How many sources are packed at a time.
  int64_t block_sources(const Panel& panel) const {
    const int64_t step = taps == 1 ? kWidth : 1;
    return std::max(block_depth(round_up(terms, step), panel.width) / taps / step, int64_t{1}) * step;
  }

  void pack(Filters filters, const Panel& panel, int64_t first_source, int64_t count, float* to) const {
    const float* rows = static_cast<const float*>(filters.data) + panel.first * terms + first_source * taps;
    planes_to_panel(rows, terms, panel.channels, count * taps, to, {panel.width});
    if (!filters.is_paired || taps == 1) return;
    // So far the pairs are neighbouring taps. They have to be the same tap of neighbouring channels.
    const Scratch<float> halves(2 * taps * kWidth);
    for (float* source = to; source < to + count * taps * panel.width; source += taps * panel.width) {
      for (float* lanes = source; lanes < source + panel.width; lanes += kWidth) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const Ints pairs = (Ints)load(lanes + tap * panel.width);
          store(&halves[2 * tap * kWidth], (Floats)(pairs << 16));
          store(&halves[(2 * tap + 1) * kWidth], (Floats)(pairs & ~0xFFFF));
        }
        for (int64_t tap = 0; tap < taps; ++tap)
          store(lanes + tap * panel.width,
                as_pairs(load(&halves[tap * kWidth]), load(&halves[(taps + tap) * kWidth])));
      }
    }
  }

  // Fetches what pack() will read.
  Lookahead look_at(Filters filters, const Panel& panel, int64_t first_source, int64_t turns) const {
    const float* corner = static_cast<const float*>(filters.data) + panel.first * terms + first_source * taps;
    return {panel.channels, block_sources(panel) * taps, Matrix<const float>{corner, terms}, turns};
  }

  const int64_t taps, sources, terms;

 private:
  const Shape& shape_;
  const int64_t vectors_, per_group_;
};

// Where a block lies in an array that is laid out as the result is.
Stretches stretches_of(const void* array, const Block& block, const PixelRows& out) {
  if (!array) return {};
  const int64_t share = out.is_bfloat16 ? 2 : 1;
  return {static_cast<const float*>(array) + (block.row * out.channels + block.column) / share,
          ceil_div(block.columns, share), out.channels / share, block.rows};
}

class PixelProduct {
 public:
  PixelProduct(const Shape& shape, const PaddedSource& source, Filters filters)
      : shape_(shape),
        source_(source),
        filters_(filters),
        panels_(shape, filters.is_paired),
        depth_(panels_.terms) {
    int64_t* term = depth_.data();
    for (int64_t y = 0; y < shape.kernel[1]; ++y) {
      for (int64_t x = 0; x < shape.kernel[2]; ++x)
        *term++ = y * shape.dilation[1] * source.row_stride + x * shape.dilation[2] * source.column_stride;
    }
    for (; term != depth_.data() + panels_.terms; ++term) *term = term[-panels_.taps] + source.channel_stride;
  }

  void run(const float* packed, const float* bias, const PixelRows& out) const {
    const int64_t pixels = shape_.batch * volume(shape_.output), panels = panels_.count();
    // Threads divide the larger operand, and each reads all of the other.
    const bool by_pixels = pixels > shape_.out_channels * panels_.taps;
    const bool is_float32 = !out.is_bfloat16 && !filters_.is_paired;
    const int64_t runs = count_runs(pixels, by_pixels, !is_float32 && panels_.terms < kLeastDeepTerms);
    std::optional<Scratch<float>> temporary;
    if (!packed && runs > thread_count() && panels_.size() <= kMostTemporaryFloats) {
      pack_filters(shape_, filters_, temporary.emplace(panels_.size()).data());
      packed = temporary->data();
    }
    const int64_t most_pixels = ceil_div(pixels, runs);
    const int64_t work = (most_pixels + kPixelsForPacking) * panels_.size() / panels;
    parallel_for(runs * panels, kLeastChunkWork / work, [&](int64_t begin, int64_t end) {
      const Scratch<float> sums(most_pixels * kPanelWidth);
      int64_t rows[kMostDeepPixels], placed = -1;
      for (int64_t task = begin; task < end; ++task) {
        const int64_t run = by_pixels ? task / panels : task % runs,
                      index = by_pixels ? task % panels : task / runs;
        const Share own(pixels, runs, run);
        if (std::exchange(placed, run) != run)
          source_.place_pixels(shape_, own.begin, std::span(rows, own.size()));
        const FilterPanels::Panel panel = panels_[index];
        alignas(kAlignment) float offsets[kPanelWidth] = {};
        if (bias) std::copy_n(bias + panel.first, panel.channels, offsets);
        const Block block{own.begin, own.size(), panel.first, panel.channels};
        PanelProduct product{.scalars = source_.data + panel.group * panels_.sources * source_.channel_stride,
                             .rows = std::span(rows, own.size()),
                             .depth = depth_.span(),
                             .panel_stride = panel.width,
                             .width = panel.width,
                             .result = sums.data(),
                             .result_stride = panel.width,
                             .addend = bias ? offsets : nullptr,
                             .is_chained = true,
                             .is_paired = filters_.is_paired,
                             .block = block};
        Readahead readahead(stretches_of(out.finish.residual, block, out), stretches_of(out.data, block, out),
                            tiles_in_product(own.size(), panel.channels) *
                                ceil_div(panels_.terms, block_depth(panels_.terms, panel.width)));
        product.readahead = &readahead;
        if (packed) {
          product.panel = packed + panel.offset;
          product.next_panel = product.panel + panels_.terms * panel.width;
          if (is_float32 && can_finish(block)) product.out = &out;
          multiply(product);
        } else {
          pack_and_multiply(panel, panels_[std::min(index + 1, panels - 1)], product);
        }
        if (!product.out) finish_block(sums.data(), panel.width, block, out);
        if (out.then) (*out.then)(block);
      }
    });
  }

 private:
  // Into how many runs the pixels are cut.
  int64_t count_runs(int64_t pixels, bool by_pixels, bool is_shallow) const {
    const int64_t threads = thread_count(), panels = panels_.count();
    const int64_t needed = ceil_div(pixels, is_shallow ? kMostShallowPixels : kMostDeepPixels);
    const int64_t wanted =
        by_pixels ? round_up(std::max(needed, ceil_div(kTasksPerThread * threads, panels)), threads)
                  : ceil_div(threads, panels);
    return std::max(needed, std::min(wanted, pixels / kLeastPixels));
  }

  // Each block goes from the packing to the multipliers through the first-level cache, while the plain
  // weights of the next arrive from memory.
  void pack_and_multiply(const FilterPanels::Panel& panel, const FilterPanels::Panel& next_panel,
                         PanelProduct product) const {
    const int64_t step = panels_.block_sources(panel), taps = panels_.taps;
    const Scratch<float> block(step * taps * panel.width);
    product.panel = block.data();
    for (int64_t first = 0; first < panels_.sources; first += step) {
      const int64_t count = std::min(step, panels_.sources - first);
      panels_.pack(filters_, panel, first, count, block.data());
      product.depth = depth_.span().subspan(first * taps, count * taps);
      const bool is_last = first + count == panels_.sources;
      Lookahead next_block =
          panels_.look_at(filters_, is_last ? next_panel : panel, is_last ? 0 : first + step,
                          turns_in_product(product.rows.size(), count * taps));
      product.next_block = &next_block;
      multiply(product);
      product.addend = product.result;
      product.addend_stride = product.result_stride;
    }
  }

  const Shape& shape_;
  const PaddedSource& source_;
  const Filters filters_;
  const FilterPanels panels_;
  const Scratch<int64_t> depth_;  // each term's offset in the source
};

}  // namespace

void PaddedSource::place_pixels(const Shape& shape, int64_t first, std::span<int64_t> offsets) const {
  const int64_t height = shape.output[1], width = shape.output[2];
  auto [image, y, x] = unravel(first, {shape.batch, height, width});
  const int64_t down = shape.stride[1] * row_stride, across = shape.stride[2] * column_stride;
  for (int64_t& offset : offsets) {
    offset = image * image_stride + y * down + x * across;
    if (++x < width) continue;
    x = 0;
    if (++y < height) continue;
    y = 0;
    ++image;
  }
}

int64_t packed_filters_size(const Shape& shape, Filters filters) {
  if constexpr (amx::kIsBuilt) {
    if (filters.is_tiled) return tiled_filters_size(shape);
  }
  return FilterPanels(shape, filters.is_paired).size();
}

void pack_filters(const Shape& shape, Filters filters, float* packed) {
  if constexpr (amx::kIsBuilt) {
    if (filters.is_tiled) return tile_filters(shape, filters, packed);
  }
  const FilterPanels panels(shape, filters.is_paired);
  parallel_for(panels.count(), kPackGrain * panels.count() / panels.size(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      panels.pack(filters, panels[index], 0, panels.sources, packed + panels[index].offset);
  });
}

void correlate_pixels(const Shape& shape, const PaddedSource& source, Filters filters, const float* packed,
                      const float* bias, const PixelRows& out) {
  if constexpr (amx::kIsBuilt) {
    if (filters.is_tiled) return correlate_patches(shape, source, filters, packed, bias, out);
  }
  PixelProduct(shape, source, filters).run(packed, bias, out);
}

}  // namespace penlight::kernels::conv
