#include <deque>

#include "kernels/pointwise.h"

namespace penlight::kernels {
namespace {

std::deque<PointwiseKernel>& table() {
  static auto& kernels = *new std::deque<PointwiseKernel>;  // a worker may run one while the process exits
  return kernels;
}

}  // namespace

void add_pointwise(const PointwiseKernel& kernel) { table().push_back(kernel); }

const PointwiseKernel* find_pointwise(std::string_view name) {
  for (const PointwiseKernel& kernel : table()) {
    if (kernel.name == name) return &kernel;
  }
  return nullptr;
}

}  // namespace penlight::kernels
