"""The loops of torchaudio's recursive filters. They write their results, and leave no history."""

from __future__ import annotations

from penlight._backends.cpu.companions import feed_back, widened
from penlight._companions.definitions import check_floats, provides
from penlight._core.grad_mode import no_grad
from penlight._core.tensor import Tensor

_LEAK, _DRY, _WET = 0.995, 0.5, 0.75  # the constants of the overdrive effect


@provides("_torchaudio::cuda_version() -> int?")
def _cuda_version() -> None:
    """Says that the ops were built against no version of CUDA."""


@provides(
    "torchaudio::_lfilter_core_loop(Tensor input_signal_windows, Tensor a_coeff_flipped, "
    "Tensor(a!) padded_output_waveform) -> Tensor(a!)",
    opaque=False,
)
@no_grad()
def _(input: Tensor, coefficients: Tensor, output: Tensor) -> Tensor:
    check_floats("lfilter", input, coefficients, output)
    return feed_back(input, coefficients, output)


@provides(
    "torchaudio::_overdrive_core_loop(Tensor waveform, Tensor temp, Tensor(a!) last_in, Tensor(b!) last_out, "
    "Tensor(c!) output_waveform) -> (Tensor(a!), Tensor(b!), Tensor(c!))",
    opaque=False,
)
@no_grad()
def _(
    waveform: Tensor, clipped: Tensor, last_in: Tensor, last_out: Tensor, output: Tensor
) -> tuple[Tensor, ...]:
    """Takes the constant part out of `clipped`, with a leaky sum of its steps, and mixes that in."""
    if waveform.ndim != 2 or clipped.shape != waveform.shape:
        raise RuntimeError(
            f"overdrive needs two signals (channels, time), not {waveform.shape} and {clipped.shape}"
        )
    check_floats("overdrive", waveform, clipped)
    channels, steps = waveform.shape
    if steps:
        sums = widened(waveform.new_zeros(channels, 1, steps + 1))
        sums[:, 0, 0] = last_out
        feed_back(
            widened(clipped.diff(prepend=last_in[:, None]))[:, None], sums.new_tensor([[-_LEAK, 1]]), sums
        )
        output.copy_(waveform * _DRY + sums[:, 0, 1:] * _WET)
        last_in.copy_(clipped[:, -1])
        last_out.copy_(sums[:, 0, -1])
    return last_in, last_out, output
