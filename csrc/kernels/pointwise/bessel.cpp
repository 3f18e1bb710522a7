// The Bessel functions J, Y and K of orders 0 and 1, and Airy's, which is made of those of order 1/3. Near
// zero they are power series, and farther out a wave or a decay times a smooth amplitude.
#include <array>
#include <numbers>

#include "kernels/pointwise/define.h"

namespace penlight::kernels {
namespace {

using std::numbers::pi;

// Past these arguments the power series would cancel too much.
constexpr double kWaveStart = 4, kDecayStart = 2;

using Series = std::array<double, 16>;
using Fit = std::array<double, 24>;

// Chebyshev interpolants of S(z) = K(z) exp(z) sqrt(2z / pi), in powers of a variable from -1 to 1. `decay`
// is S(x), in 4 / x - 1. The others are P and x Q, where P + iQ = S(-ix), in 32 / x^2 - 1.
struct Amplitudes {
  Fit decay, cosine, sine;
};
constexpr int kOneThird = 2;  // after the orders 0 and 1
constexpr Amplitudes kAmplitudes[] = {
    {{0.9722984064661756,  -0.024791439671655001, 0.00241989755000403, -0.00038280032314215,
      7.9437823655856e-05, -1.9735837895864e-05,  5.586983626553e-06,  -1.748306101959e-06,
      5.92653319492e-07,   -2.14562000615e-07,    8.2143176e-08,       -3.296110018e-08,
      1.3609257326e-08,    -5.873888508e-09,      3.024934125e-09,     -1.436732658e-09,
      5.4551516e-11,       2.5799068e-11,         6.36550989e-10,      -3.59581287e-10,
      -2.43666133e-10,     1.43443542e-10,        8.6221721e-11,       -4.9337265e-11},
     {0.99789868849295937, -0.002016182192123301, 7.6304615473981e-05, -7.323875180443e-06,
      1.154068429589e-06,  -2.48091004819e-07,    6.6018734478e-08,    -2.0533387032e-08,
      7.192121641e-09,     -2.768410925e-09,      1.166906523e-09,     -5.20970685e-10,
      1.85959573e-10,      -7.9444852e-11,        1.75714717e-10,      -1.1376353e-10,
      -1.50340496e-10,     1.08923534e-10,        1.5755406e-10,       -1.10596207e-10,
      -7.8501251e-11,      5.5426554e-11,         2.0305573e-11,       -1.4150531e-11},
     {-0.12289474867730814, 0.001950370365081782, -0.000132729964835265, 1.7509305125473e-05,
      -3.396092199575e-06,  8.48164770849e-07,    -2.53298866609e-07,    8.6437700525e-08,
      -3.2686336978e-08,    1.3430173648e-08,     -6.056156481e-09,      2.855802118e-09,
      -8.70695968e-10,      3.42876196e-10,       -1.415634466e-09,      9.56113886e-10,
      1.400941171e-09,      -1.023349736e-09,     -1.40609875e-09,       1.004657022e-09,
      7.05706675e-10,       -5.06125074e-10,      -1.78854185e-10,       1.26834695e-10}},
    {{1.0876378473565338,    0.082461160116834104, -0.00444160782547139, 0.000587022944208153,
      -0.000111376881032635, 2.620561331968e-05,   -7.150008950396e-06,  2.178257016029e-06,
      -7.23449493361e-07,    2.57707727863e-07,    -9.7364653509e-08,    3.8642299596e-08,
      -1.5820022591e-08,     6.774952082e-09,      -3.44154429e-09,      1.623393518e-09,
      -8.4451535e-11,        -1.6787613e-11,       -6.97352634e-10,      3.92695658e-10,
      2.64529995e-10,        -1.55482226e-10,      -9.4159881e-11,       5.3754773e-11},
     {1.0035374816893905, 0.003425880491231103, -0.0001008959296086, 8.951372513366e-06, -1.357488447552e-06,
      2.85249173763e-07,  -7.4761383659e-08,    2.2999244143e-08,    -7.989202078e-09,   3.055093536e-09,
      -1.28017064e-09,    5.68859346e-10,       -2.04181885e-10,     8.7340947e-11,      -1.87014291e-10,
      1.20730127e-10,     1.58317094e-10,       -1.14676926e-10,     -1.66417872e-10,    1.16704009e-10,
      8.2871586e-11,      -5.846395e-11,        -2.1461448e-11,      1.4941765e-11},
     {0.37202223118492489, -0.002784866653331898, 0.000166697553721307, -2.0863335984639e-05,
      3.932579124285e-06,  -9.64569423285e-07,    2.84472680309e-07,    -9.6178853012e-08,
      3.6110571917e-08,    -1.4752019701e-08,     6.614779699e-09,      -3.105722362e-09,
      9.59664991e-10,      -3.808587e-10,         1.500916366e-09,      -1.011400573e-09,
      -1.474259017e-09,    1.076475477e-09,       1.482828878e-09,      -1.058542645e-09,
      -7.43947023e-10,     5.33135391e-10,        1.8874025e-10,        -1.33727132e-10}},
    {{0.98451970599404282, -0.013932243830769768, 0.001291795126485254, -0.000200593584785289,
      4.1228650999237e-05, -1.0182521382346e-05,  2.870923887602e-06,   -8.95736768992e-07,
      3.0295838513e-07,    -1.09485712366e-07,    4.1854302006e-08,     -1.6774206922e-08,
      6.9193779e-09,       -2.983886263e-09,      1.53428433e-09,       -7.28172017e-10,
      2.8804155e-11,       1.2447558e-11,         3.21515355e-10,       -1.81557907e-10,
      -1.22950564e-10,     7.2366995e-11,         4.3534717e-11,        -2.4904758e-11},
     {0.99888895797471366, -0.001067187117238079, 3.9347064933824e-05, -3.744337253388e-06, 5.87531387668e-07,
      -1.25984149561e-07,  3.3468781695e-08,      -1.0396933226e-08,   3.638321926e-09,     -1.399451072e-09,
      5.89492103e-10,      -2.63043929e-10,       9.3952704e-11,       -4.0144185e-11,      8.8467439e-11,
      -5.7258451e-11,      -7.5603523e-11,        5.4774271e-11,       7.9257626e-11,       -5.5629419e-11,
      -3.9487664e-11,      2.787808e-11,          1.0215443e-11,       -7.118175e-12},
     {-0.068351105565069986, 0.001013994954402807, -6.8060039264382e-05, 8.92658129641e-06,
      -1.725935033794e-06,   4.30186119074e-07,    -1.28293712507e-07,   4.3734871797e-08,
      -1.652516159e-08,      6.785526205e-09,      -3.057917909e-09,     1.441276438e-09,
      -4.40097547e-10,       1.73464425e-10,       -7.12430221e-10,      4.81051005e-10,
      7.04453642e-10,        -5.14561274e-10,      -7.07212644e-10,      5.05253466e-10,
      3.54928674e-10,        -2.54528919e-10,      -8.9963353e-11,       6.3791371e-11}}};

// The terms 1 / (k! (order + 1) ... (order + k)). For the second kind each has the factor
// digamma(k + 1) + digamma(k + order + 1) too.
constexpr Series series_of(double order, bool second_kind) {
  Series terms{};
  double term = 1, digammas = order - 2 * std::numbers::egamma;
  for (size_t k = 1; k <= terms.size(); ++k) {
    terms[k - 1] = second_kind ? term * digammas : term;
    term /= k * (k + order);
    digammas += 1. / k + 1 / (k + order);
  }
  return terms;
}
constexpr Series kFirstKind[] = {series_of(0, false), series_of(1, false)};
constexpr Series kSecondKind[] = {series_of(0, true), series_of(1, true)};
constexpr Series kAiry[] = {series_of(-1. / 3, false), series_of(1. / 3, false)};

template <size_t kCount>
[[gnu::noinline]] Doubles value_at(const std::array<double, kCount>& terms, Doubles x) {
  const Doubles square = x * x;
  Doubles even{}, odd{};
#pragma GCC unroll 12
  for (int k = kCount - 2; k >= 0; k -= 2) {
    even = fma(even, square, splat(terms[k]));
    odd = fma(odd, square, splat(terms[k + 1]));
  }
  return fma(odd, x, even);
}

// P cos(angle) - Q sin(angle), where the angle is x - pi / 4, less some quarter turns.
[[gnu::noinline]] Doubles wave(int order, int quarters, Doubles x) {
  const Doubles r = 1 / x, t = fma(r * r, splat(2 * kWaveStart * kWaveStart), splat(-1.));
  const Doubles c = cos(x), s = sin(x);
  Doubles cosine = (c + s) * M_SQRT1_2, sine = (s - c) * M_SQRT1_2;
  for (; quarters > 0; --quarters) cosine = std::exchange(sine, -cosine);
  return value_at(kAmplitudes[order].cosine, t) * cosine - value_at(kAmplitudes[order].sine, t) * r * sine;
}

Doubles decay(int order, Doubles x) { return value_at(kAmplitudes[order].decay, 2 * kDecayStart / x - 1); }

[[gnu::noinline]] Doubles growth(Doubles x) { return exp(x); }

// With the sign -1 this is pi Y / 2. With 1 it is -K for order 0, and K for order 1.
[[gnu::noinline]] Doubles second_kind_series(int order, double sign, Doubles x) {
  const Doubles half = 0.5 * x, q = sign * half * half;
  const Doubles sum =
      (log(x) - M_LN2) * value_at(kFirstKind[order], q) - 0.5 * value_at(kSecondKind[order], q);
  return order == 0 ? sum : x == 0 ? splat(sign * INFINITY) : half * sum + sign / x;
}

// Each side is computed only if a lane needs it.
template <class Mask, class Far, class Near>
PENLIGHT_INLINE Doubles by_distance(Mask is_far, const Far& far, const Near& near) {
  const Doubles outer = any_lane((Ints)is_far) ? far() : Doubles{};
  return any_lane(~(Ints)is_far) ? (is_far ? outer : near()) : outer;
}

Doubles bessel_j(Doubles x, int order, bool) {
  const Doubles size = absolute(x);
  const Doubles result = by_distance(
      size > kWaveStart, [&] { return wave(order, order, size) * square_root(M_2_PI / size); },
      [&] { return value_at(kFirstKind[order], -0.25 * x * x) * (order ? 0.5 * size : splat(1.)); });
  return order == 1 ? result * copy_sign(splat(1.), x) : result;
}

Doubles bessel_y(Doubles x, int order, bool) {
  return by_distance(
      x > kWaveStart, [&] { return wave(order, order + 1, x) * square_root(M_2_PI / x); },
      [&] { return M_2_PI * second_kind_series(order, -1, x); });
}

Doubles bessel_k(Doubles x, int order, bool scaled) {
  return by_distance(
      x > kDecayStart,
      [&] { return decay(order, x) * square_root(M_PI_2 / x) * (scaled ? splat(1.) : growth(-x)); },
      [&] {
        return (order ? 1. : -1.) * second_kind_series(order, 1, x) * (scaled ? growth(x) : splat(1.));
      });
}

Doubles airy(Doubles x, int, bool) {
  constexpr double kAtZero = 0.35502805388781724, kSlopeAtZero = -0.2588194037928068;
  const Doubles root = square_root(absolute(x)), z = 2. / 3 * absolute(x) * root, q = x * x * x / 9;
  const auto far = [&] {
    const Doubles amplitude = by_distance(
        x < 0, [&] { return wave(kOneThird, 0, z); }, [&] { return 0.5 * decay(kOneThird, z) * growth(-z); });
    return x == INFINITY ? constant<Doubles>(NAN) : amplitude / square_root(pi * root);  // as in PyTorch
  };
  return by_distance(z > (x < 0 ? splat(kWaveStart) : splat(kDecayStart)), far, [&] {
    return kAtZero * value_at(kAiry[0], q) + kSlopeAtZero * x * value_at(kAiry[1], q);
  });
}

// The options are the family's position in this list, the order, and whether to scale K by exp(x).
constexpr Doubles (*kFamilies[])(Doubles, int, bool) = {bessel_j, bessel_y, bessel_k, airy};

template <class T>
void bessel(int64_t count, void* out, const void* const* in, const double* options) {
  const auto family = kFamilies[static_cast<size_t>(options[0]) % std::size(kFamilies)];
  const auto formula = [&](Doubles x) { return family(x, options[1] != 0, options[2] != 0); };
  for_each_vector<T>(count, [&](auto at) {
    const Vec<T> x = at.load(static_cast<const T*>(in[0]));
    if constexpr (std::is_same_v<T, double>) {
      at.store(static_cast<T*>(out), formula(x));
    } else {
      at.store(static_cast<T*>(out), in_doubles(formula, x));
    }
  });
}

[[gnu::constructor]] void define_bessel_functions() {
  add_pointwise({"Bessel", Promote::Float, 1, 3, bessel<float>, bessel<double>});
}

}  // namespace
}  // namespace penlight::kernels
