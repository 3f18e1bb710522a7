#include "kernels/detection/boxes.h"

#include <array>
#include <cmath>
#include <numbers>

#include "kernels/vector_math.h"

namespace penlight::kernels {
namespace {

template <class T>
struct KeptBoxes {
  Vec<T> left, top, right, bottom, area;
};

using Point = std::array<double, 2>;

struct Polygon {
  static constexpr int kRoom =
      64;  // even with rounding errors, each of four cuts at most doubles the corners
  Point corners[kRoom];
  int count = 0;
};

// The part where `sign * point[axis] <= limit`.
void cut(const Polygon& whole, int axis, double sign, double limit, Polygon& part) {
  part.count = 0;
  for (int at = 0; at < whole.count; ++at) {
    const Point &from = whole.corners[at], &to = whole.corners[at + 1 == whole.count ? 0 : at + 1];
    const double before = sign * from[axis] - limit, after = sign * to[axis] - limit;
    if (before <= 0) part.corners[part.count++] = from;
    if ((before <= 0) == (after <= 0)) continue;
    const double share = before / (before - after);
    part.corners[part.count++] = {from[0] + share * (to[0] - from[0]), from[1] + share * (to[1] - from[1])};
  }
}

Point turned(const Point& point, double degrees) {
  const double angle = degrees * (std::numbers::pi / 180), cosine = std::cos(angle), sine = std::sin(angle);
  return {point[0] * cosine + point[1] * sine, point[1] * cosine - point[0] * sine};
}

}  // namespace

template <class T>
std::vector<int64_t> suppress_boxes(const T* boxes, int64_t count, double threshold) {
  // Rounded down, so that comparing in T gives what comparing in double would.
  const T limit = T(threshold) > threshold ? std::nextafter(T(threshold), T(-INFINITY)) : T(threshold);
  std::vector<KeptBoxes<T>> groups;
  std::vector<int64_t> kept;
  for (int64_t at = 0; at < count; ++at) {
    const T *box = boxes + 4 * at, area = (box[2] - box[0]) * (box[3] - box[1]);
    const auto overlaps = [&](const KeptBoxes<T>& group) {
      const auto shared = [](Vec<T> low, Vec<T> high, T own_low, T own_high) {
        const Vec<T> length =
            (high < own_high ? high : splat(own_high)) - (low > own_low ? low : splat(own_low));
        return length > 0 ? length : Vec<T>{};
      };
      const Vec<T> both =
          shared(group.left, group.right, box[0], box[2]) * shared(group.top, group.bottom, box[1], box[3]);
      return any_lane((Ints)(both / (group.area + area - both) > limit));
    };
    if (std::ranges::any_of(groups, overlaps)) continue;
    const int lane = kept.size() % kLanes<T>;
    if (lane == 0) groups.emplace_back().area = splat(T(NAN));  // an unused lane overlaps nothing
    KeptBoxes<T>& group = groups.back();
    group.left[lane] = box[0], group.top[lane] = box[1], group.right[lane] = box[2],
    group.bottom[lane] = box[3];
    group.area[lane] = area;
    kept.push_back(at);
  }
  return kept;
}

template std::vector<int64_t> suppress_boxes(const float*, int64_t, double);
template std::vector<int64_t> suppress_boxes(const double*, int64_t, double);

double turned_overlap(const double* first, const double* second) {
  const double areas[] = {first[2] * first[3], second[2] * second[3]};
  const Point apart{second[0] - first[0], second[1] - first[1]};
  const double reach =
      (std::abs(first[2]) + std::abs(first[3]) + std::abs(second[2]) + std::abs(second[3])) / 2;
  if (areas[0] <= 0 || areas[1] <= 0 || std::max(std::abs(apart[0]), std::abs(apart[1])) > reach) return 0;

  // The second box, seen from the first, is cut along each side of that.
  const Point centre = turned(apart, -first[4]), along = turned({1, 0}, second[4] - first[4]);
  Polygon shape, half;
  for (const Point& corner : {Point{-0.5, -0.5}, Point{0.5, -0.5}, Point{0.5, 0.5}, Point{-0.5, 0.5}}) {
    const double x = corner[0] * second[2], y = corner[1] * second[3];
    shape.corners[shape.count++] = {centre[0] + x * along[0] - y * along[1],
                                    centre[1] + x * along[1] + y * along[0]};
  }
  for (int axis : {0, 1}) {
    cut(shape, axis, 1, std::abs(first[2 + axis]) / 2, half);
    cut(half, axis, -1, std::abs(first[2 + axis]) / 2, shape);
  }
  double twice = 0;
  for (int at = 0; at < shape.count; ++at) {
    const Point &from = shape.corners[at], &to = shape.corners[(at + 1) % shape.count];
    twice += from[0] * to[1] - from[1] * to[0];
  }
  const double both = std::abs(twice) / 2;
  return both / (areas[0] + areas[1] - both);
}

}  // namespace penlight::kernels
