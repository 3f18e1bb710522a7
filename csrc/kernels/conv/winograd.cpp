// The prepared weights are [position in the tile][panel][source channel][channel of the panel].
#include "kernels/conv/winograd.h"

#include <atomic>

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
constexpr int64_t kPrepareGrain = 1 << 14;

// Costs for each vector of a spectrum, in the time of one vector multiply-add.
constexpr double kProductCost = 1.1, kTransformCost = 14, kWeightTransformCost = 12;
constexpr double kMemoryCost = 2 * kWidth;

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

}  // namespace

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
  const bool flipped = correlation.axes[2].shifts[0] > correlation.axes[2].shifts[1];
  const int64_t grain = kPrepareGrain / (kPositions<kTile> * panel_width(0, results));
  parallel_for(ceil_div(results, kPanelWidth) * sources, grain, [&](int64_t begin, int64_t end) {
    alignas(kAlignment) float taps[9 * kPanelWidth];
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index / sources * kPanelWidth, source = index % sources;
      const int64_t width = panel_width(first, results), step = flipped ? -width : width;
      planes_to_panel(
          weight + source * correlation.source_weight_stride + first * correlation.result_weight_stride,
          correlation.result_weight_stride, std::min(width, results - first), 9, taps, {width});
      for (int64_t lane = 0; lane < width; lane += kWidth) {
        transform_square<3, Transforms<kTile>::weight>(
            {taps + (flipped ? 8 * width : 0) + lane, 3 * step, step},
            prepared + first * sources + source * width + lane, stride);
      }
    }
  });
}

template <int kTile>
bool Winograd<kTile>::correlate(const Correlation& correlation, const float* source, const float* prepared,
                                const float* bias, float* result) {
  const int64_t sources = correlation.source_channels, results = correlation.result_channels;
  const int64_t source_width = round_up(sources, kWidth), panels = ceil_div(results, kPanelWidth);
  const int64_t weight_stride = prepared_position_stride(correlation), tiles = tile_count(correlation, kTile);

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

  const std::vector<int64_t> rows = multiples(blocks.most_tiles(), source_width),
                             depth = multiples(sources, 1);
  const Images<const float> source_images = images_of(source, correlation.source, sources, 0, sources);
  std::atomic<bool> finite = true;
  parallel_chunks(blocks.count() * parts, [&](int64_t task) {
    if (!finite) return;
    const TileBlock block = blocks[task / parts];
    const Share own_panels(panels, parts, task % parts);
    const int64_t begin = own_panels.begin * kPanelWidth,
                  end = std::min(own_panels.end * kPanelWidth, results);
    const int64_t result_width = round_up(end - begin, kWidth);

    // Each position's products overwrite the inputs of the position before, which are still in the cache.
    const int64_t stride = spread_stride(block.tiles() * std::max(source_width, result_width));
    const Scratch<float> memory((kPositions<kTile> + 1) * stride);
    const Spectrum inputs{memory.data() + stride, stride, source_width},
        products{memory.data(), stride, result_width};
    Tiles<kTile>::transform_input(source_images, start(correlation, 1), start(correlation, 2), block, inputs);

    const Images<float> result_images = images_of(result, correlation.result, results, begin, end - begin);
    const TileBlock next_block = blocks[std::min((task + 1) / parts, blocks.count() - 1)];
    Readahead readahead(stretches_under(result_images, block, kTile, 0, 0),
                        stretches_under(source_images, next_block, kTile, start(correlation, 1), 2),
                        kPositions<kTile> * tiles_in_product(block.tiles(), end - begin));
    for (int64_t position = 0; position < kPositions<kTile>; ++position) {
      const float* weights = prepared + position * weight_stride;
      const float* next_weights = prepared + (position + 1) % kPositions<kTile> * weight_stride;
      for (int64_t first = begin; first < end; first += kPanelWidth) {
        const int64_t width = panel_width(first, results), next = first + kPanelWidth;
        multiply({.scalars = inputs.data + position * stride,
                  .rows = std::span(rows).first(block.tiles()),
                  .depth = depth,
                  .panel = weights + first * sources,
                  .panel_stride = width,
                  .width = width,
                  .result = products.data + position * stride + (first - begin),
                  .result_stride = result_width,
                  .next_panel = next < end ? weights + next * sources : next_weights + begin * sources,
                  .readahead = &readahead});
      }
    }
    if (!Tiles<kTile>::transform_output(products, bias ? bias + begin : nullptr, block, result_images))
      finite = false;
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
  // A batch of one is taken for inference, where the prepared weights are kept between calls.
  const double per_weight =
      std::max(tiles * kProductCost * panel_penalty(correlation.result_channels), kMemoryCost) +
      (correlation.batch > 1 ? kWeightTransformCost : 0);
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
