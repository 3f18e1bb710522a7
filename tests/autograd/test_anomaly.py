import pytest

import penlight as torch
from penlight.autograd import detect_anomaly, set_detect_anomaly


def the_culprit(x):
    return x.sqrt()


def test_a_nan_gradient_names_the_op_and_its_call():
    x = torch.zeros(2, requires_grad=True)
    with pytest.warns(UserWarning) as caught, detect_anomaly():
        loss = (the_culprit(x) * 0).sum()
        with pytest.raises(RuntimeError, match="SqrtBackward0 returned nan"):
            loss.backward()
    assert "in the_culprit" in str(caught[-1].message)
    assert x.grad is None and not torch.is_anomaly_enabled()


def test_any_failure_shows_the_forward_call():
    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: 1 / 0)

    with set_detect_anomaly(True):
        y = Failing.apply(torch.ones((), requires_grad=True))
        with pytest.warns(UserWarning, match="y = Failing.apply"), pytest.raises(ZeroDivisionError):
            y.backward()


@pytest.mark.parametrize("options", [(False,), (True, False)])
def test_nan_passes_when_it_is_not_checked(options):
    x = torch.zeros((), requires_grad=True)
    with set_detect_anomaly(*options):
        (x.sqrt() * 0).backward()
    assert x.grad.isnan()
