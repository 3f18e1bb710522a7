// For kernels in which the `blockDim.x` threads of a warp, or of a whole block, share each row.
using Real = Wide<Element>;

DEVICE int64 row_number() { return int64{blockIdx.x} * blockDim.y + threadIdx.y; }

#define FOR_EACH_COLUMN(column, length) \
  _Pragma("unroll 4") for (int64 column = threadIdx.x; column < length; column += blockDim.x)

// Every thread of the row gets the result.
template <class T, class Join>
DEVICE T across_row(T value, Join join) {
  __shared__ T shared[kWarp];
  for (int half = kWarp / 2; half; half /= 2) value = join(value, __shfl_xor_sync(~0u, value, half));
  if (blockDim.x == kWarp) return value;
  __syncthreads();
  if (threadIdx.x % kWarp == 0) shared[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = shared[0];
  for (int warp = 1; warp < blockDim.x / kWarp; ++warp) value = join(value, shared[warp]);
  return value;
}

template <class T>
DEVICE T row_sum(T value) {
  return across_row(value, [](T a, T b) { return a + b; });
}
