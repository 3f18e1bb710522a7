// Suppression and overlaps of boxes, and pooling over them.
#include "core/thread_pool.h"
#include "kernels/detection/boxes.h"
#include "kernels/detection/regions.h"
#include "python/kernels/reducing.h"

namespace penlight {
namespace {

using kernels::Binning;
using kernels::Region;

void expect_rows(const Dense& boxes, int64_t length) {
  if (boxes.dim() != 2 || boxes.size(1) != length) fail("expected boxes as rows of ", length, " numbers");
}

Array suppress_boxes(const Dense& boxes, double threshold) {
  expect_rows(boxes, 4);
  std::vector<int64_t> kept;
  const ReleaseGil unlocked(boxes.numel() * 64);
  with_real_type(boxes.dtype, [&]<class T>(T) {
    kept = kernels::suppress_boxes(boxes.data<T>(), boxes.size(0), threshold);
  });
  const Array result = Array::empty({std::ssize(kept)}, DType::Int64);
  std::ranges::copy(kept, result.data<int64_t>());
  return result;
}

Array turned_overlaps(const Dense& first, const Dense& second) {
  expect_rows(first, 5), expect_rows(second, 5);
  const int64_t columns = second.size(0);
  const Array result = Array::empty({first.size(0), columns}, DType::Float32);
  const double *rows = first.data<double>(), *others = second.data<double>();
  float* overlaps = result.data<float>();
  const ReleaseGil unlocked(result.numel() * 16);
  parallel_for(result.numel(), 4096, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at)
      overlaps[at] = kernels::turned_overlap(rows + at / columns * 5, others + at % columns * 5);
  });
  return result;
}

// The bins' means, or for Binning::Inclusive their maxima and the places of those. Going `backwards`, `given`
// is the means' gradient and the result is the images'. `sizes` are the result's.
std::tuple<Array, std::optional<Array>> pool_regions(const Dense& given, const Dense& boxes,
                                                     const Dims& sizes, double scale, int64_t binning,
                                                     int64_t samples, bool by_position, bool backwards) {
  expect_rows(boxes, 5);
  const Array result = backwards ? Array::zeros(sizes, given.dtype) : Array::empty(sizes, given.dtype);
  const Array &images = backwards ? result : given, &pooled = backwards ? given : result;
  if (images.dim() != 4 || pooled.dim() != 4 || pooled.size(0) != boxes.size(0))
    fail("pooling over boxes: the shapes do not fit together");
  std::optional<Array> places;
  if (Binning(binning) == Binning::Inclusive && !backwards) places = Array::empty(sizes, DType::Int32);
  if (pooled.numel() == 0) return {result, places};
  if (images.size(1) != pooled.size(1) * (by_position ? pooled.size(2) * pooled.size(3) : 1))
    fail("pooling over boxes: the channels do not fit together");
  if (places && images.size(2) > INT32_MAX / std::max<int64_t>(images.size(3), 1))
    fail("roi_pool: an image must have under 2**31 pixels");

  const kernels::RegionPooling pooling{Binning(binning),
                                       scale,
                                       samples,
                                       images.dtype == DType::Float32,
                                       by_position,
                                       {pooled.size(2), pooled.size(3)},
                                       {images.size(2), images.size(3)},
                                       pooled.size(1)};
  const ReleaseGil unlocked(pooled.numel() * 8);
  std::vector<Region> regions;
  regions.reserve(boxes.size(0));
  for (int64_t box = 0; box < boxes.size(0); ++box) {
    double row[5];  // a copy, so that no other thread can change what has been checked
    std::copy_n(boxes.data<double>() + 5 * box, 5, row);
    if (!(row[0] > -1 && row[0] < images.size(0)) || images.size(0) == 0)
      fail("a box's first number must be the index of its image, under ", images.size(0), ", but is ",
           row[0]);
    regions.emplace_back(pooling, row);
  }
  with_real_type(given.dtype, [&]<class T>(T) {
    const T* from = given.data<T>();
    if (places)
      return kernels::maximise_regions(pooling, regions, from, result.data<T>(), places->data<int32_t>());
    (backwards ? kernels::spread_regions<T> : kernels::average_regions<T>)(pooling, regions, from,
                                                                           result.data<T>());
  });
  return {result, places};
}

const Bindings bindings{bind<suppress_boxes>("suppress_boxes"), bind<turned_overlaps>("turned_overlaps"),
                        bind<pool_regions>("pool_regions")};

}  // namespace
}  // namespace penlight
