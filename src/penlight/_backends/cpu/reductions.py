"""Sums, extremes, variances and the Euclidean norm."""

from penlight import _C
from penlight._ops import reductions, statistics
from penlight._ops.registry import tuned

tuned(reductions.sum)(_C.sum)
tuned(reductions.mean)(_C.mean)
tuned(reductions.amax)(_C.amax)
tuned(reductions.amin)(_C.amin)
tuned(reductions.argmax)(_C.argmax)
tuned(reductions.argmin)(_C.argmin)
tuned(reductions._max_along)(_C.max_along)
tuned(reductions._min_along)(_C.min_along)
tuned(statistics._var)(_C.var)
tuned(statistics._std)(_C.std)
tuned(statistics._norm)(_C.euclidean_norm)
