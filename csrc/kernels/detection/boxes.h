// Overlaps of boxes, as intersection over union.
#pragma once

#include <cstdint>
#include <vector>

namespace penlight::kernels {

// Takes boxes (x1, y1, x2, y2) in order, and keeps each that overlaps no kept one by more than `threshold`.
// T is float or double.
template <class T>
std::vector<int64_t> suppress_boxes(const T* boxes, int64_t count, double threshold);

// Of two boxes (x, y, width, height, degrees), turned anticlockwise about their centres with y downwards.
double turned_overlap(const double* first, const double* second);

}  // namespace penlight::kernels
