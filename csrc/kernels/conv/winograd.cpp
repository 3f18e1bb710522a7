// The prepared weights are [position in the tile][panel][source channel][channel of the panel].
#include "kernels/conv/winograd.h"

#include <atomic>
#include <optional>

#include "kernels/conv/weight_gradient.h"
#include "kernels/conv/winograd_tiles.h"
#include "kernels/conv/winograd_transforms.h"

namespace penlight::kernels::conv {
namespace {

constexpr int64_t kLeastChannels = 16;

// A block's spectrum shares the second-level cache with the weights. Weights too large to stay there are read
// from memory once a block, and need more tiles to hide behind.
constexpr int64_t kSpectrumFloats = 320 * 1024 / sizeof(float),
                  kCachedWeightFloats = 640 * 1024 / sizeof(float);
constexpr int64_t kLeastBlockTiles = 16, kMostBlockTiles = 64, kStreamingBlockTiles = 64;
constexpr int64_t kLeastThreadTiles = 8;

// One task of the weights' gradient sums this many input channels by as many output channels.
constexpr int64_t kGradientChannels = 64;
constexpr int64_t kLeastGradientTiles = 32;
constexpr int64_t kPrepareGrain = 1 << 14, kScanGrain = 1 << 15;

// Costs for each vector of a spectrum, in the time of one vector multiply-add.
constexpr double kProductCost = 1.1, kTransformCost = 14, kWeightTransformCost = 12;
constexpr double kMemoryCost = 2 * kWidth;
constexpr int64_t kMostKeptFloats = 5 * 1024 * 1024 / sizeof(float);

template <int kTile>
constexpr int64_t kPositions = (kTile + 2) * (kTile + 2);

int64_t tile_count(const Correlation& correlation, int tile) {
  return correlation.batch * ceil_div(correlation.result[1], tile) * ceil_div(correlation.result[2], tile);
}

// A chunk's sums are as large as the spectra of one tile for each input channel, so it must have more tiles.
int64_t gradient_chunks(const Correlation& correlation, int tile) {
  const int64_t least_tiles = 2 * std::min(correlation.source_channels, kGradientChannels);
  const uint64_t most = std::max<int64_t>(tile_count(correlation, tile) / least_tiles, 1);
  return std::min<int64_t>(wanted_chunks(correlation), std::bit_floor(most));
}

// `count` of the `channels` channels of a batch, from `first`.
template <class Float>
Images<Float> images_of(Float* data, const Extents& size, int64_t channels, int64_t first, int64_t count) {
  return {data + first * volume(size), count, channels * volume(size), size[1], size[2]};
}

// The source's row or column that a result's first one starts from.
int64_t start(const Correlation& correlation, int axis) { return correlation.axes[axis].own_starts[0]; }

int64_t prepared_position_stride(const Correlation& correlation) {
  return spread_stride(correlation.source_channels * round_up(correlation.result_channels, kWidth));
}

// Transforms the weights of `count` source channels for the panel that starts at result channel `first`, into
// [position][source channel][channel of the panel].
template <int kTile>
void transform_weights(const Correlation& correlation, const float* weight, int64_t first,
                       int64_t first_source, int64_t count, float* to, int64_t position_stride) {
  constexpr int64_t kFilterFloats = 9 * kWidth;
  const int64_t width = panel_width(first, correlation.result_channels);
  const int64_t source_stride = correlation.source_weight_stride, stride = correlation.result_weight_stride;
  const bool flipped = correlation.axes[2].shifts[0] > correlation.axes[2].shifts[1];
  const int64_t step = flipped ? -kWidth : kWidth;
  alignas(kAlignment) float filters[kWidth * kFilterFloats];
  for (int64_t lane = 0; lane < width; lane += kWidth) {
    const int64_t channels = std::min(kWidth, correlation.result_channels - first - lane);
    for (int64_t done = 0; done < count; done += kWidth) {
      const float* from = weight + (first_source + done) * source_stride + (first + lane) * stride;
      const int64_t sources = std::min(kWidth, count - done), run = source_stride == 9 ? sources : 1;
      for (int64_t source = 0; source < sources; source += run) {
        planes_to_panel(from + source * source_stride, stride, channels, 9 * run,
                        filters + source * kFilterFloats, {kWidth});
      }
      for (int64_t source = 0; source < sources; ++source) {
        transform_square<3, Transforms<kTile>::weight>(
            {filters + source * kFilterFloats + (flipped ? 8 * kWidth : 0), 3 * step, step},
            to + (done + source) * width + lane, position_stride);
      }
    }
  }
}

// Fetches what transform_weights() will read.
Lookahead look_at_weights(const Correlation& correlation, const float* weight, int64_t first,
                          int64_t first_source, int64_t count, int64_t turns) {
  const int64_t channels = std::min(kPanelWidth, correlation.result_channels - first);
  if (channels <= 0) return {};
  const int64_t source_stride = correlation.source_weight_stride, stride = correlation.result_weight_stride;
  const float* corner = weight + first_source * source_stride + first * stride;
  if (source_stride == 9) return {channels, 9 * count, Matrix<const float>{corner, stride}, turns};
  return {count, 9 * channels, Matrix<const float>{corner, source_stride}, turns};
}

// The products of one block of tiles for a range of the result's channels.
struct BlockProduct {
  Spectrum inputs, products;
  std::span<const int64_t> rows, depth;
  int64_t begin, end;
  Readahead* readahead;

  PanelProduct panel(int64_t position, int64_t first, const float* weights) const {
    const int64_t width = panel_width(first, end);
    return {.scalars = inputs.data + position * inputs.position_stride,
            .rows = rows,
            .depth = depth,
            .panel = weights,
            .panel_stride = width,
            .width = width,
            .result = products.data + position * products.position_stride + (first - begin),
            .result_stride = products.tile_stride,
            .readahead = readahead};
  }
};

template <int kTile>
void multiply_prepared(const Correlation& correlation, const BlockProduct& block, const float* prepared) {
  const int64_t sources = correlation.source_channels, stride = prepared_position_stride(correlation);
  for (int64_t position = 0; position < kPositions<kTile>; ++position) {
    const float* weights = prepared + position * stride;
    const float* next_weights = prepared + (position + 1) % kPositions<kTile> * stride;
    for (int64_t first = block.begin; first < block.end; first += kPanelWidth) {
      const int64_t next = first + kPanelWidth;
      PanelProduct product = block.panel(position, first, weights + first * sources);
      product.next_panel = next < block.end ? weights + next * sources : next_weights + block.begin * sources;
      multiply(product);
    }
  }
}

// Transforms as many weights at a time as stay in the second-level cache.
template <int kTile>
void transform_and_multiply(const Correlation& correlation, const BlockProduct& block, const float* plain) {
  const int64_t sources = correlation.source_channels;
  for (int64_t first = block.begin; first < block.end; first += kPanelWidth) {
    const int64_t width = panel_width(first, block.end), step = block_depth(sources, width);
    const int64_t stride = spread_stride(step * width);
    const Scratch<float> weights(kPositions<kTile> * stride);
    for (int64_t source = 0; source < sources; source += step) {
      const int64_t count = std::min(step, sources - source);
      transform_weights<kTile>(correlation, plain, first, source, count, weights.data(), stride);
      const bool is_deepest = source + count == sources;
      Lookahead next_block = look_at_weights(correlation, plain, is_deepest ? first + width : first,
                                             is_deepest ? 0 : source + step, step,
                                             kPositions<kTile> * turns_in_product(block.rows.size(), count));
      for (int64_t position = 0; position < kPositions<kTile>; ++position) {
        PanelProduct product = block.panel(position, first, weights.data() + position * stride);
        product.depth = block.depth.subspan(source, count);
        product.addend = source > 0 ? product.result : nullptr;
        product.addend_stride = product.result_stride;
        product.next_block = &next_block;
        multiply(product);
      }
    }
  }
}

}  // namespace

bool may_be_masked(const Correlation& correlation, const float* weight) {
  const int64_t enough = std::min(correlation.source_channels, correlation.result_channels);
  std::atomic<int64_t> zeros = 0;
  parallel_for(correlation.group_weights(), kScanGrain, [&](int64_t begin, int64_t end) {
    if (zeros >= enough) return;
    Ints found{};
    for_each_vector<float>(end - begin,
                           [&](auto at) { found -= at.padded(at.load(weight + begin), 1) == 0; });
    if (const int count = sum_lanes(found)) zeros += count;
  });
  return zeros >= enough;
}

bool suits_winograd(const Shape& shape) {
  const Extents ones{1, 1, 1};
  return shape.kernel == Extents{1, 3, 3} && shape.stride == ones && shape.dilation == ones &&
         shape.groups == 1 && shape.input[0] == 1 && shape.output[0] == 1 && shape.padding[0] == 0 &&
         std::min(shape.in_channels, shape.out_channels) >= kLeastChannels;
}

template <int kTile>
int64_t Winograd<kTile>::prepared_size(const Correlation& correlation) {
  return kPositions<kTile> * prepared_position_stride(correlation);
}

template <int kTile>
void Winograd<kTile>::prepare(const Correlation& correlation, const float* weight, float* prepared) {
  const int64_t sources = correlation.source_channels, results = correlation.result_channels;
  const int64_t stride = prepared_position_stride(correlation);
  const int64_t grain =
      round_up(ceil_div(kPrepareGrain, kPositions<kTile> * panel_width(0, results)), kWidth);
  const int64_t parts = ceil_div(sources, grain);
  parallel_chunks(ceil_div(results, kPanelWidth) * parts, [&](int64_t task) {
    const int64_t first = task / parts * kPanelWidth, source = task % parts * grain;
    transform_weights<kTile>(correlation, weight, first, source, std::min(grain, sources - source),
                             prepared + first * sources + source * panel_width(first, results), stride);
  });
}

template <int kTile>
bool Winograd<kTile>::correlate(const Correlation& correlation, const float* source, Weights weights,
                                const float* bias, WinogradResult result) {
  const int64_t sources = correlation.source_channels, results = correlation.result_channels;
  const int64_t source_width = round_up(sources, kWidth), panels = ceil_div(results, kPanelWidth);
  const int64_t tiles = tile_count(correlation, kTile);

  // Threads divide the tiles, unless each would then stream all the weights for too few of them.
  const bool streams = prepared_size(correlation) > kCachedWeightFloats;
  const int64_t fitting = kSpectrumFloats / (kPositions<kTile> * std::max(sources, results));
  const int64_t block_tiles =
      streams ? kStreamingBlockTiles : std::clamp(fitting, kLeastBlockTiles, kMostBlockTiles);
  const bool has_few_tiles = streams && tiles < kStreamingBlockTiles * thread_count();
  const int64_t cuts = has_few_tiles ? ceil_div(thread_count(), panels) : thread_count();
  const TileBlocks blocks(correlation, kTile, block_tiles,
                          std::clamp<int64_t>(tiles / kLeastThreadTiles, 1, cuts));
  const int64_t parts = parts_for_threads(blocks.count(), panels, 1.0 * tiles * prepared_size(correlation));

  std::optional<Scratch<float>> temporary;
  const bool is_shared = blocks.count() > 1 && prepared_size(correlation) <= kMostTemporaryFloats;
  if (!weights.prepared && is_shared) {
    prepare(correlation, weights.plain, temporary.emplace(prepared_size(correlation)).data());
    weights.prepared = temporary->data();
  }

  const std::vector<int64_t> rows = multiples(blocks.most_tiles(), source_width),
                             depth = multiples(sources, 1);
  const Images<const float> source_images = images_of(source, correlation.source, sources, 0, sources);
  std::atomic<bool> finite = true;
  parallel_chunks(blocks.count() * parts, [&](int64_t task) {
    const TileBlock block = blocks[task / parts];
    const Share own_panels(panels, parts, task % parts);
    const int64_t begin = own_panels.begin * kPanelWidth,
                  end = std::min(own_panels.end * kPanelWidth, results);
    const int64_t result_width = round_up(end - begin, kWidth);

    // With prepared weights the positions go one after another, so each one's products can overwrite the
    // inputs of the one before, which are still in the cache.
    const int64_t stride = spread_stride(block.tiles() * std::max(source_width, result_width));
    const int64_t lead = weights.prepared ? 1 : kPositions<kTile>;
    const Scratch<float> memory((kPositions<kTile> + lead) * stride);
    const Spectrum inputs{memory.data() + lead * stride, stride, source_width},
        products{memory.data(), stride, result_width};
    const int64_t top = start(correlation, 1), left = start(correlation, 2);
    const auto transform_input =
        result.pixels ? Tiles<kTile>::transform_pixels : Tiles<kTile>::transform_input;
    transform_input(source_images, top, left, block, inputs);

    const Images<float> result_images =
        images_of(result.planes, correlation.result, results, result.planes ? begin : 0, end - begin);
    const TileBlock next_block = blocks[std::min((task + 1) / parts, blocks.count() - 1)];
    Readahead readahead(result.pixels ? Stretches{} : stretches_under(result_images, block, kTile, 0, 0),
                        stretches_under(source_images, next_block, kTile, top, 2, result.pixels),
                        kPositions<kTile> * tiles_in_product(block.tiles(), end - begin));
    const BlockProduct product{inputs, products,  std::span(rows).first(block.tiles()), depth, begin,
                               end,    &readahead};
    weights.prepared ? multiply_prepared<kTile>(correlation, product, weights.prepared)
                     : transform_and_multiply<kTile>(correlation, product, weights.plain);
    const bool is_finite =
        result.pixels
            ? Tiles<kTile>::finish_pixels(products, bias, block, correlation.result, begin, end,
                                          *result.pixels)
            : Tiles<kTile>::transform_output(products, bias ? bias + begin : nullptr, block, result_images);
    if (!is_finite) finite = false;
  });
  return finite;
}

template <int kTile>
bool Winograd<kTile>::weight_gradient(const Correlation& correlation, const float* input,
                                      const float* gradient, float* result) {
  const int64_t inputs = correlation.source_channels, outputs = correlation.result_channels;

  // The blocks and the chunks fix the order of the sum, so they may not depend on the threads.
  const int64_t widths = std::min(inputs, kGradientChannels) + std::min(outputs, kGradientChannels);
  const int64_t fitting = kSpectrumFloats / (kPositions<kTile> * widths),
                wanted = gradient_chunks(correlation, kTile);
  const TileBlocks blocks(correlation, kTile, std::clamp(fitting, kLeastGradientTiles, kMostBlockTiles),
                          wanted);
  const int64_t chunks = std::min(wanted, blocks.count());
  const ChunkTotals totals(correlation, chunks, round_up(outputs, kWidth));

  const int64_t input_vectors = ceil_div(inputs, kWidth), output_parts = ceil_div(outputs, kGradientChannels);
  int64_t input_parts = ceil_div(inputs, kGradientChannels);
  input_parts *= parts_for_threads(chunks * output_parts * input_parts, input_vectors / input_parts,
                                   1.0 * tile_count(correlation, kTile) * prepared_size(correlation));

  parallel_chunks(chunks * output_parts * input_parts, [&](int64_t task) {
    const auto [chunk, output_part, input_part] = unravel(task, {chunks, output_parts, input_parts});
    const Share own_blocks(blocks.count(), chunks, chunk),
        own_vectors(input_vectors, input_parts, input_part);
    const int64_t first_input = own_vectors.begin * kWidth, input_width = own_vectors.size() * kWidth;
    const int64_t first_output = output_part * kGradientChannels;
    const int64_t own_inputs = std::min(input_width, inputs - first_input);
    const int64_t own_outputs = std::min(kGradientChannels, outputs - first_output);
    const int64_t output_width = round_up(own_outputs, kWidth);

    const int64_t value_stride = spread_stride(blocks.most_tiles() * input_width);
    const int64_t slope_stride = spread_stride(blocks.most_tiles() * output_width);
    const int64_t sum_stride = spread_stride(own_inputs * output_width);
    const Scratch<float> memory(kPositions<kTile> * (value_stride + slope_stride + sum_stride));
    const Spectrum values{memory.data(), value_stride, input_width};
    const Spectrum slopes{values.data + kPositions<kTile> * value_stride, slope_stride, output_width};
    float* sums = slopes.data + kPositions<kTile> * slope_stride;
    const std::vector<int64_t> rows = multiples(own_inputs, 1),
                               depth = multiples(blocks.most_tiles(), input_width);
    const auto input_images = images_of(input, correlation.source, inputs, first_input, own_inputs);
    const auto gradient_images = images_of(gradient, correlation.result, outputs, first_output, own_outputs);

    for (int64_t index = own_blocks.begin; index < own_blocks.end; ++index) {
      const TileBlock block = blocks[index];
      Tiles<kTile>::transform_input(input_images, start(correlation, 1), start(correlation, 2), block,
                                    values);
      Tiles<kTile>::transform_gradient(gradient_images, block, slopes);
      const TileBlock next_block = blocks[std::min(index + 1, own_blocks.end - 1)];
      Readahead readahead(stretches_under(input_images, next_block, kTile, start(correlation, 1), 2),
                          stretches_under(gradient_images, next_block, kTile, 0, 0),
                          kPositions<kTile> * tiles_in_product(own_inputs, own_outputs));
      for (int64_t position = 0; position < kPositions<kTile>; ++position) {
        for (int64_t first = 0; first < own_outputs; first += kPanelWidth) {
          float* sum = sums + position * sum_stride + first;
          multiply({.scalars = values.data + position * value_stride,
                    .rows = rows,
                    .depth = std::span(depth).first(block.tiles()),
                    .panel = slopes.data + position * slope_stride + first,
                    .panel_stride = output_width,
                    .width = panel_width(first, own_outputs),
                    .result = sum,
                    .result_stride = output_width,
                    .addend = index == own_blocks.begin ? nullptr : sum,
                    .addend_stride = output_width,
                    .readahead = &readahead});
        }
      }
    }
    for (int64_t channel = 0; channel < own_inputs; ++channel) {
      float* taps = totals.rows(chunk, 0) + (first_input + channel) * 9 * totals.row_stride() + first_output;
      for (int64_t lane = 0; lane < output_width; lane += kWidth) {
        transform_square<kTile + 2, Transforms<kTile>::weight_adjoint>(
            {sums + channel * output_width + lane, (kTile + 2) * sum_stride, sum_stride}, taps + lane,
            totals.row_stride());
      }
    }
  });
  return totals.finish(result);
}

template <int kTile>
double Winograd<kTile>::cost(const Correlation& correlation) {
  const double tiles = tile_count(correlation, kTile);
  const double source_vectors = ceil_div(correlation.source_channels, kWidth);
  const double result_vectors = ceil_div(correlation.result_channels, kWidth);
  // A batch of one is taken for inference, where prepared weights are kept between calls unless they are
  // large.
  const bool is_kept = correlation.batch == 1 && prepared_size(correlation) <= kMostKeptFloats;
  const double products = tiles * kProductCost * panel_penalty(correlation.result_channels);
  const double per_weight = is_kept ? std::max(products, kMemoryCost) : products + kWeightTransformCost;
  return kPositions<kTile> * (per_weight * correlation.source_channels * result_vectors +
                              kTransformCost * tiles * (source_vectors + result_vectors));
}

template <int kTile>
double Winograd<kTile>::weight_gradient_cost(const Correlation& correlation) {
  const int64_t inputs = correlation.source_channels, outputs = correlation.result_channels;
  const double tiles = tile_count(correlation, kTile);
  const double per_weight = tiles * kProductCost * panel_penalty(outputs) +
                            kWeightTransformCost * gradient_chunks(correlation, kTile);
  const double transformed = ceil_div(inputs, kWidth) * ceil_div(outputs, kGradientChannels) +
                             ceil_div(outputs, kWidth) * ceil_div(inputs, kGradientChannels);
  return kPositions<kTile> *
         (per_weight * inputs * ceil_div(outputs, kWidth) + kTransformCost * tiles * transformed);
}

template struct Winograd<2>;
template struct Winograd<4>;

}  // namespace penlight::kernels::conv
