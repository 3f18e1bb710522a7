// Sampling of images (N, C, H, W) at rows and columns (N, 1, points).
#include "kernels/indexing/bilinear.h"

#include "python/bind.h"

namespace penlight {
namespace {

using kernels::Sampling;

std::optional<Sampling> to_sampling(const Dense& images, const Dense& ys, const Dense& xs) {
  if (images.dim() != 4 || images.numel() == 0 || ys.dim() != 3 || ys.numel() == 0) return {};
  const Dims& sizes = images.sizes;
  if (ys.sizes != Dims{sizes[0], 1, ys.size(2)} || xs.sizes != ys.sizes ||
      std::max(sizes[2], sizes[3]) > kernels::kBilinearSideLimit)
    return {};
  return Sampling{sizes[0],         sizes[1],        sizes[2], sizes[3], ys.size(2), images.data<float>(),
                  ys.data<float>(), xs.data<float>()};
}

template <auto kSample, class... Options>
Maybe<Array> sample(const Dense& images, const Dense& ys, const Dense& xs, Options... options) {
  const std::optional<Sampling> s = to_sampling(images, ys, xs);
  if (!s) return kDeclined;
  const Array result = Array::empty({s->batch, s->channels, s->points}, DType::Float32);
  const ReleaseGil unlocked(result.numel());
  kSample(*s, options..., result.data<float>());
  return result;
}

Maybe<Array> sample_bicubic(const Dense& images, const Dense& ys, const Dense& xs, int64_t padding,
                            bool aligns_corners) {
  return sample<kernels::sample_bicubic>(images, ys, xs, kernels::Padding(padding), aligns_corners);
}

using Gradient = std::optional<Array>;

std::tuple<Gradient, Gradient, Gradient> bilinear_backward(const Dense& grad, const Dense& images,
                                                           const Dense& ys, const Dense& xs, bool of_images,
                                                           bool of_points) {
  const std::optional<Sampling> s = to_sampling(images, ys, xs);
  if (!s || grad.sizes != Dims{s->batch, s->channels, s->points})
    fail("bilinear_backward: the shapes do not fit together");
  const auto like = [](const Array& array, bool wanted) {
    return wanted ? Gradient(Array::empty(array.sizes, DType::Float32)) : std::nullopt;
  };
  const Gradient images_grad = like(images, of_images), ys_grad = like(ys, of_points),
                 xs_grad = like(xs, of_points);
  const ReleaseGil unlocked(grad.numel());
  if (of_images) kernels::sample_images_backward(*s, grad.data<float>(), images_grad->data<float>());
  if (of_points)
    kernels::sample_points_backward(*s, grad.data<float>(), ys_grad->data<float>(), xs_grad->data<float>());
  return {images_grad, ys_grad, xs_grad};
}

const Bindings bindings{bind<sample<kernels::sample>>("bilinear"),
                        bind<sample<kernels::sample_nearest>>("sample_nearest"),
                        bind<sample_bicubic>("sample_bicubic"), bind<bilinear_backward>("bilinear_backward")};

}  // namespace
}  // namespace penlight
