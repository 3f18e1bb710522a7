"""Traced graphs are PyTorch's, node for node, and their pickles pass both ways."""

import subprocess

import penlight as torch
from tests.parity import fx_programs

FUNCTIONS = """
    adaptive_avg_pool2d alpha_dropout batch_norm binary_cross_entropy_with_logits celu cross_entropy dropout2d
    elu embedding glu grid_sample group_norm hardsigmoid hardswish hardtanh instance_norm interpolate
    layer_norm leaky_relu log_softmax mish mse_loss nll_loss pad relu relu6 rms_norm selu silu softmax
    threshold unfold
""".split()  # noqa: SIM905


def test_printed_graphs(pytorch):
    calls = [f"printed(torch, {name!r})" for name in fx_programs.models(torch)]
    calls += [f"call_of(torch, {name!r})" for name in FUNCTIONS]
    for call in calls:  # two libraries that both raise would count as agreeing
        eval(f"fx_programs.{call}")
    pytorch.check([f"from tests.parity import fx_programs; fx_programs.{call}" for call in calls])


def test_pickles_pass_both_ways(peer, tmp_path):
    traced = {name: torch.fx.symbolic_trace(model) for name, model in fx_programs.models(torch).items()}
    for name, module in traced.items():
        torch.save((module, fx_programs.run(torch, module)), tmp_path / f"{name}.ours")
    subprocess.run([peer, "-m", fx_programs.__name__, tmp_path], check=True)
    for name, ours in traced.items():
        module, expected = torch.load(tmp_path / f"{name}.theirs", weights_only=False)
        torch.testing.assert_close(fx_programs.run(torch, module), expected, rtol=1e-4, atol=1e-5)
        assert [node.name for node in module.graph.nodes] == [node.name for node in ours.graph.nodes]
    rebuilt = torch.fx.GraphModule(
        traced["layers"], torch.load(tmp_path / "layers.graph", weights_only=False)
    )
    assert torch.equal(fx_programs.run(torch, rebuilt), fx_programs.run(torch, traced["layers"]))
