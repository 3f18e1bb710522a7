// Factorisations of batches of float and double matrices, and solving with them. The method follows from the
// shapes alone: strides and threads never change a bit. Results are contiguous, and pivots and `info` are
// LAPACK's, counted from one.
#pragma once

#include "core/dims.h"
#include "kernels/gemm.h"

namespace penlight::kernels {

// Matrices of one shape, with any strides. There is at least one element.
template <class T>
struct Stack {
  Matrix<const T> first;
  int64_t rows, columns;
  Dims batch, strides;

  Matrix<const T> operator[](int64_t index) const {
    Matrix<const T> matrix = first;
    for (int dim = batch.size() - 1; dim > 0; index /= batch[dim--])
      matrix.data += index % batch[dim] * strides[dim];
    if (!batch.empty()) matrix.data += index * strides[0];
    return matrix;
  }
  int64_t count() const {
    int64_t matrices = 1;
    for (const int64_t size : batch) matrices *= size;
    return matrices;
  }
};

// Reads the lower triangle. The columns from a failure on are left as they came.
template <class T>
void cholesky(const Stack<T>& a, T* factors, int32_t* info);

template <class T>
void lu(const Stack<T>& a, T* packed, int32_t* pivots, int32_t* info);

// Reads the lower triangle. False if a factor is not finite.
template <class T>
bool ldl(const Stack<T>& a, T* packed, int32_t* pivots, int32_t* info);

struct Triangle {
  bool upper, unit;
  bool transposed = false;  // before the triangle is taken
};
constexpr Triangle kTrianglesOfLu[] = {{.upper = false, .unit = true}, {.upper = true, .unit = false}};

// Exchanges the rows of `b` if there are pivots, each a column, and then solves with each triangle of `a`.
template <class T>
void substitute(const Stack<T>& a, std::span<const Triangle> triangles, const Stack<int32_t>* pivots,
                const Stack<T>& b, T* solutions);

// R has `inner` rows and Q as many columns: the smaller of the two sizes, or the rows. `q` may be null.
template <class T>
void qr(const Stack<T>& a, int64_t inner, T* q, T* r);

constexpr int64_t kMostRowsForEigenvalues = 12;

// Ascending, from the lower triangle; all NaN if that is not finite.
template <class T>
void symmetric_eigenvalues(const Stack<T>& a, T* values);

// Smaller matrices keep LAPACK's signs, and its blocked methods suit larger ones.
constexpr int64_t kLeastRowsForTurns = 33, kMostRowsForTurns = 512;

// Ascending values, and vectors as columns unless `vectors` is null, from the lower triangle. False if that
// is not finite, or the iteration fails.
bool symmetric_eigenvectors(const Stack<float>& a, float* values, float* vectors);

// The same for the SVD, with descending values. `u` and `vh` are both null, or neither.
bool singular_vectors(const Stack<float>& a, bool full, float* u, float* values, float* vh);

template <class T>
void exponential(const Stack<T>& a, T* results);

}  // namespace penlight::kernels
