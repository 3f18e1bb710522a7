// Depthwise convolution of channels-last images. A tile is a column of pixels with one vector of channels, so
// the taps that lie above one another share their loads.
#include "kernels/conv/channels_last.h"
#include "kernels/conv/correlation.h"
#include "kernels/conv/finisher.h"

namespace penlight::kernels::conv {
namespace {

constexpr int kTallRows = 7, kShortRows = 4;
constexpr int64_t kLeastChunkWork = 1 << 15, kChannelStep = 64, kTasksPerThread = 2;

template <class Stored>
struct Strip {
  const Shape& shape;
  const Stored *image, *zeros;  // `zeros` stands for each row and column of the padding
  const float *taps, *bias;
  int64_t first_pixel, y, rows, first_channel, last_channel;
};

// Taps are taken kHeight at a time, from the top of a column, and rows of results are kStep source rows
// apart. With a height of one any stride and dilation will do.
template <class Stored, int kRows, int kHeight, int kStep>
[[gnu::flatten, gnu::noinline]] void compute_strip(const Strip<Stored> strip, const PixelRows out) {
  constexpr int kReach = (kRows - 1) * kStep + kHeight;
  const Shape& shape = strip.shape;
  const int64_t channels = out.channels, width = shape.input[2], columns = shape.kernel[2];
  const int64_t stacks = shape.kernel[1] / kHeight, result_pitch = shape.output[2] * channels;
  const int64_t tap_pitch = columns * channels;
  // The source rows that each stack reads, and then as many for a column of the padding.
  const Scratch<const Stored*> rows(2 * stacks * kReach);
  std::ranges::fill(rows.span(), strip.zeros);
  for (int64_t stack = 0; stack < stacks; ++stack) {
    for (int at = 0; at < kReach; ++at) {
      const int64_t y = strip.y * shape.stride[1] - shape.padding[1] + stack * shape.dilation[1] +
                        at * (kHeight == 1 ? shape.stride[1] : 1);
      if (y >= 0 && y < shape.input[1]) rows[stack * kReach + at] = strip.image + y * width * channels;
    }
  }
  const int64_t step = shape.stride[2], dilation = shape.dilation[2], padding = shape.padding[2];
  for (int64_t x = 0, end = shape.output[2]; x < end; ++x) {
    for_each_channel_vector(strip.first_channel, strip.last_channel, [&]<bool kWhole>(Position<kWhole> at) {
      Floats sums[kRows];
      const Floats offset = strip.bias ? at.load(strip.bias) : Floats{};
#pragma GCC unroll 8
      for (Floats& sum : sums) sum = offset;
      for (int64_t column = 0, across = x * step - padding; column < columns; ++column, across += dilation) {
        const bool is_inside = across >= 0 && across < width;
        const Stored* const* sources = rows.data() + (is_inside ? 0 : stacks * kReach);
        const Position<kWhole> place{at.index + (is_inside ? across * channels : 0), at.count};
        const float* taps = strip.taps + column * channels;
        for (int64_t stack = 0; stack < (kHeight == 1 ? stacks : 1);
             ++stack, sources += kReach, taps += tap_pitch) {
          Floats weights[kHeight];
#pragma GCC unroll 8
          for (int tap = 0; tap < kHeight; ++tap) weights[tap] = at.load(taps + tap * tap_pitch);
#pragma GCC unroll 32
          for (int source = 0; source < kReach; ++source) {
            const Floats values = in_register(load_widened(sources[source], place));
#pragma GCC unroll 8
            for (int row = 0; row < kRows; ++row) {
              if (const int tap = source - row * kStep; tap >= 0 && tap < kHeight)
                sums[row] = fma(weights[tap], values, sums[row]);
            }
          }
        }
      }
      const Finisher<Stored, kWhole> finisher(out, at);
      int64_t pixel = (strip.first_pixel + x) * channels;
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row, pixel += result_pitch) {
        if (row < strip.rows) finisher.put(pixel, sums[row]);
      }
    });
  }
}

template <class Stored, int kRows>
auto strip_loop(const Shape& shape) {
  const int64_t height = shape.dilation[1] == 1 ? shape.kernel[1] : 0, step = shape.stride[1];
  if (height == 3 && step <= 2)
    return step == 1 ? compute_strip<Stored, kRows, 3, 1> : compute_strip<Stored, kRows, 3, 2>;
  if (height == 5 && step <= 2)
    return step == 1 ? compute_strip<Stored, kRows, 5, 1> : compute_strip<Stored, kRows, 5, 2>;
  return height == 7 && step == 1 ? compute_strip<Stored, kRows, 7, 1> : compute_strip<Stored, kRows, 1, 1>;
}

}  // namespace

void correlate_depthwise(const Shape& shape, const void* source, const float* taps, const float* bias,
                         const PixelRows& out) {
  const int64_t channels = out.channels, height = shape.output[1], width = shape.output[2];
  const int64_t per_image = ceil_div(height, kTallRows), strips = shape.batch * per_image;
  const int64_t steps = ceil_div(channels, kChannelStep);
  const int64_t parts = std::min(steps, ceil_div(kTasksPerThread * thread_count(), strips));
  const int64_t work = kTallRows * width * channels / parts * volume(shape.kernel);
  with_stored_type(out, [&]<class Stored>(Stored) {
    const Scratch<Stored> zeros(shape.input[2] * channels);
    std::memset(static_cast<void*>(zeros.data()), 0, zeros.span().size_bytes());
    parallel_for(strips * parts, kLeastChunkWork / work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto [image, index, part] = unravel(task, {shape.batch, per_image, parts});
        const Share own(steps, parts, part);
        const int64_t y = index * kTallRows, rows = std::min<int64_t>(kTallRows, height - y);
        const Strip<Stored> strip{shape,
                                  static_cast<const Stored*>(source) + image * volume(shape.input) * channels,
                                  zeros.data(),
                                  taps,
                                  bias,
                                  (image * height + y) * width,
                                  y,
                                  rows,
                                  own.begin * kChannelStep,
                                  std::min(own.end * kChannelStep, channels)};
        (rows > kShortRows ? strip_loop<Stored, kTallRows>(shape) : strip_loop<Stored, kShortRows>(shape))(
            strip, out);
        if (out.then)
          (*out.then)({strip.first_pixel, rows * width, strip.first_channel,
                       strip.last_channel - strip.first_channel});
      }
    });
  });
}

}  // namespace penlight::kernels::conv
