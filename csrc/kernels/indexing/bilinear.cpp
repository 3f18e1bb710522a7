#include "kernels/indexing/bilinear.h"

#include "kernels/accumulate.h"
#include "kernels/pointwise/formulas.h"

namespace penlight::kernels {
namespace {

constexpr int64_t kPoints = 256, kChannels = 16;  // of one task, whose planes then stay in cache
constexpr int64_t kGrain = 1 << 13;

// Zero where the place is negative.
PENLIGHT_INLINE Floats gather(const float* plane, Ints places) {
#if defined(__AVX512F__)
  const __mmask16 inside = _mm512_cmpge_epi32_mask((__m512i)places, __m512i{});
  return _mm512_mask_i32gather_ps(Floats{}, inside, (__m512i)places, plane, sizeof(float));
#else
  Floats values;
#pragma GCC unroll 8
  for (int lane = 0; lane < kLanes<float>; ++lane) values[lane] = plane[std::max(places[lane], 0)];
  return places < 0 ? Floats{} : values;
#endif
}

// The two pixels around each coordinate.
struct Neighbours {
  PENLIGHT_INLINE Neighbours(Floats coordinate, int64_t size) {
    const Floats below = round_down(coordinate), past = coordinate - below;
    weights[0] = 1 - past, weights[1] = past;
    for (int side = 0; side < 2; ++side) {
      const Floats at = below + static_cast<float>(side);
      const Ints inside = (at >= 0) & (at < static_cast<float>(size));
      places[side] = __builtin_convertvector(inside ? at : splat(-1.f), Ints);
    }
  }

  Ints places[2];  // -1 outside
  Floats weights[2];
};

// The four pixels around each of a vector of points, row by row.
struct Corners {
  template <class At>
  PENLIGHT_INLINE Corners(const Sampling& s, int64_t first_point, At at)
      : y(at.load(s.ys + first_point), s.height), x(at.load(s.xs + first_point), s.width) {
    for (int corner = 0; corner < 4; ++corner) {
      const Ints row = y.places[corner / 2], column = x.places[corner % 2];
      places[corner] = (row | column) < 0 ? splat(-1) : row * static_cast<int>(s.width) + column;
      weights[corner] = y.weights[corner / 2] * x.weights[corner % 2];
    }
  }

  Neighbours y, x;
  Ints places[4];
  Floats weights[4];
};

// Mirrors whole positions into `span` pixels from `low` on.
PENLIGHT_INLINE Floats reflected(Floats position, float low, float span) {
  constexpr float kMostExact = 1 << 21;
  const float period = 2 * span;
  Floats phase = position - low;
  if (sum_lanes((phase > kMostExact) | (phase < -kMostExact))) {
    for (int lane = 0; lane < kLanes<float>; ++lane) phase[lane] = std::fmod(phase[lane], period);
  }
  phase -= round_down(phase / period) * period;
  return low + (phase < span ? phase : period - phase);
}

// The four pixels around each coordinate, weighted by Keys' kernel.
struct CubicNeighbours {
  CubicNeighbours(Floats coordinate, int64_t size, Padding padding, bool aligns_corners) {
    constexpr float kSharpness = -0.75f;
    const Floats below = round_down(coordinate), past = coordinate - below;
    const Floats distances[] = {past + 1, past, 1 - past, 2 - past};
    const float last = size - 1, span = aligns_corners ? last : size;
    for (int tap = 0; tap < 4; ++tap) {
      Floats at = below + static_cast<float>(tap - 1);
      if (padding == Padding::Reflection && span > 0) at = reflected(at, aligns_corners ? 0 : -0.5f, span);
      if (padding != Padding::Zeros) at = at > 0 ? (at < last ? at : splat(last)) : Floats{};
      places[tap] = __builtin_convertvector((at >= 0) & (at <= last) ? at : splat(-1.f), Ints);
      const Floats d = distances[tap];
      weights[tap] = d < 1 ? ((kSharpness + 2) * d - (kSharpness + 3)) * d * d + 1
                           : (((d - 5) * d + 8) * d - 4) * kSharpness;
    }
  }

  Ints places[4];  // -1 outside
  Floats weights[4];
};

// Some neighbouring points and channels of one image. Planes are counted over the whole batch.
struct Block {
  int64_t image, point, points, first_plane, end_plane;
};

// Calls `body(block)` for blocks of at most these sizes, on all threads.
template <class Body>
void for_each_block(const Sampling& s, int64_t most_points, int64_t most_channels, const Body& body) {
  const int64_t runs = ceil_div(s.points, most_points), groups = ceil_div(s.channels, most_channels);
  const int64_t work = std::min(s.points, most_points) * std::min(s.channels, most_channels);
  parallel_for(s.batch * groups * runs, kGrain / work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / runs / groups, point = task % runs * most_points;
      const int64_t plane = image * s.channels + task / runs % groups * most_channels;
      body(Block{image, point, std::min(most_points, s.points - point), plane,
                 std::min(plane + most_channels, (image + 1) * s.channels)});
    }
  });
}

}  // namespace

void sample(const Sampling& s, float* result) {
  const int64_t area = s.height * s.width;
  for_each_block(s, kPoints, kChannels, [&](Block block) {
    for_each_vector<float>(block.points, [&](auto at) PENLIGHT_LAMBDA {
      const Corners corners(s, block.image * s.points + block.point, at);
      for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane) {
        const auto term = [&](int corner) PENLIGHT_LAMBDA {
          return gather(s.images + plane * area, corners.places[corner]) * corners.weights[corner];
        };
        at.store(result + plane * s.points + block.point, term(0) + term(1) + term(2) + term(3));
      }
    });
  });
}

void sample_nearest(const Sampling& s, float* result) {
  const auto nearest = [](Floats coordinate, int64_t size) PENLIGHT_LAMBDA {
    constexpr float kRounder = 3 << 22;  // rounds ties to even, for any coordinate near an image
    const Floats at = (coordinate + kRounder) - kRounder;
    return __builtin_convertvector((at >= 0) & (at < static_cast<float>(size)) ? at : splat(-1.f), Ints);
  };
  const int64_t area = s.height * s.width;
  for_each_block(s, kPoints, kChannels, [&](Block block) {
    const int64_t first = block.image * s.points + block.point;
    for_each_vector<float>(block.points, [&](auto at) PENLIGHT_LAMBDA {
      const Ints row = nearest(at.load(s.ys + first), s.height),
                 column = nearest(at.load(s.xs + first), s.width);
      const Ints places = (row | column) < 0 ? splat(-1) : row * static_cast<int>(s.width) + column;
      for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane)
        at.store(result + plane * s.points + block.point, gather(s.images + plane * area, places));
    });
  });
}

void sample_bicubic(const Sampling& s, Padding padding, bool aligns_corners, float* result) {
  const int64_t area = s.height * s.width;
  for_each_block(s, kPoints, kChannels, [&](Block block) {
    const int64_t first = block.image * s.points + block.point;
    for_each_vector<float>(block.points, [&](auto at) PENLIGHT_LAMBDA {
      const CubicNeighbours y(at.load(s.ys + first), s.height, padding, aligns_corners);
      const CubicNeighbours x(at.load(s.xs + first), s.width, padding, aligns_corners);
      Ints places[16];
      Floats weights[16];
      for (int tap = 0; tap < 16; ++tap) {
        const Ints row = y.places[tap / 4], column = x.places[tap % 4];
        places[tap] = (row | column) < 0 ? splat(-1) : row * static_cast<int>(s.width) + column;
        weights[tap] = y.weights[tap / 4] * x.weights[tap % 4];
      }
      for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane) {
        Floats total = splat(-0.f);
        for (int tap = 0; tap < 16; ++tap)
          total += gather(s.images + plane * area, places[tap]) * weights[tap];
        at.store(result + plane * s.points + block.point, total);
      }
    });
  });
}

// A plane belongs to one task, so its sums have one order.
void sample_images_backward(const Sampling& s, const float* grad, float* images_grad) {
  const int64_t area = s.height * s.width;
  for_each_block(s, s.points, kChannels / 4, [&](Block block) {
    std::fill(images_grad + block.first_plane * area, images_grad + block.end_plane * area, 0.f);
    for_each_vector<float>(s.points, [&](auto at) PENLIGHT_LAMBDA {
      const Corners corners(s, block.image * s.points, at);
      for (int lane = 0; lane < at.count; ++lane) {
        for (int corner = 0; corner < 4; ++corner) {
          const int place = corners.places[corner][lane];
          if (place < 0) continue;
          const float weight = corners.weights[corner][lane];
          for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane)
            images_grad[plane * area + place] += grad[plane * s.points + at.index + lane] * weight;
        }
      }
    });
  });
}

void sample_points_backward(const Sampling& s, const float* grad, float* ys_grad, float* xs_grad) {
  const int64_t area = s.height * s.width;
  for_each_block(s, kPoints, s.channels, [&](Block block) {
    const int64_t first = block.image * s.points + block.point;
    for_each_vector<float>(block.points, [&](auto at) PENLIGHT_LAMBDA {
      const Corners corners(s, first, at);
      Floats totals[4] = {};  // the gradients of the corners' weights
      for (int64_t plane = block.first_plane; plane < block.end_plane; ++plane) {
        const Floats factor = at.load(grad + plane * s.points + block.point);
#pragma GCC unroll 4
        for (int corner = 0; corner < 4; ++corner)
          totals[corner] += factor * gather(s.images + plane * area, corners.places[corner]);
      }
      const auto &across = corners.x.weights, &down = corners.y.weights;
      at.store(ys_grad + first, (totals[2] - totals[0]) * across[0] + (totals[3] - totals[1]) * across[1]);
      at.store(xs_grad + first, (totals[1] - totals[0]) * down[0] + (totals[3] - totals[2]) * down[1]);
    });
  });
}

}  // namespace penlight::kernels
