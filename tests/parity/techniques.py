"""Autocast, pruning, orthogonal weights, averaging and CTC, written for either library."""

from importlib import import_module

from tests.parity.trajectories import descend, plain, wave

# Each is evaluated under autocast with a matrix `m`, its row `v`, a stack of it `t`, and class indices `i`.
CASTS = """
    m@m; v@v; m.mv(v); torch.addmm(m,m,m); m.clone().addmm_(m,m); torch.mm(m,m,out=m.clone());
    m.double()@m.double(); torch.einsum('ij,jk',m,m); torch.einsum('ij,jk',m,m.float());
    torch.einsum('ij,ij->ij',m,m); torch.tensordot(m,m,1); torch.linalg.multi_dot([m,m,m]);
    torch.linalg.inv(m); torch.linalg.svd(m); torch.fft.rfft(m); m.prod(); m.sum(); m.trace(); m.softmax(0);
    m.exp(); torch.cdist(m,m); m.quantile(.5); torch.cat([m,m.float()]); m.index_copy(0,i,m.float());
    F.pad(t,(1,1),'reflect'); F.pad(t,(1,1),'circular'); F.avg_pool3d(t[None],1); F.avg_pool2d(t,1);
    F.max_pool3d(t[None],1); F.cross_entropy(m,i); F.nll_loss(m,i); F.mse_loss(m,m.float());
    F.binary_cross_entropy_with_logits(m,m); F.linear_cross_entropy(m,m.float(),i);
    F.ctc_loss(t,i,[4]*4,[1]*4); F.scaled_dot_product_attention(t,t,t,m); nn.Linear(4,4)(t);
    nn.Conv1d(4,4,3)(t); nn.ConvTranspose2d(4,4,3)(t); nn.PReLU()(t); nn.LayerNorm(4)(t);
    nn.GroupNorm(2,4)(t); nn.BatchNorm1d(4)(t); nn.BatchNorm1d(4).eval()(t);
    nn.InstanceNorm1d(4,affine=True)(t); nn.RMSNorm(4)(t); nn.Embedding(4,4)(i);
    nn.LSTM(4,4,proj_size=2)(t)[0]; nn.GRU(4,4)(t); nn.RNN(4,4)(t); nn.LSTMCell(4,4)(m); nn.GRUCell(4,4)(m);
    nn.RNNCell(4,4)(m); nn.MultiheadAttention(4,2)(t,t,t);
    nn.MultiheadAttention(4,2,add_bias_kv=True)(t,t,t,attn_mask=m.float());
    nn.TransformerEncoderLayer(4,2,4)(t); nn.TransformerDecoderLayer(4,2,4)(t,t,tgt_mask=m.float())
"""


def autocast_run(torch, expression):
    found = []
    for given, lower in [("float32", "bfloat16"), ("bfloat16", "bfloat16"), ("float16", "float16")]:
        m = (torch.eye(4) + 0.1).to(getattr(torch, given))
        values = {"m": m, "v": m[0], "t": m.repeat(4, 1, 1), "i": torch.arange(4)}
        with torch.autocast("cpu", getattr(torch, lower)):
            result = eval(expression, {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, **values})
        found.append(
            [
                plain(torch, x.new_zeros(()))["dtype"]
                for x in (result if isinstance(result, tuple) else [result])
            ]
        )
        if (first := result[0] if isinstance(result, tuple) else result).requires_grad:
            first.sum().backward()
    return found


def prune_run(torch):
    prune = import_module(f"{torch.__name__}.nn.utils.prune")
    torch.manual_seed(0)
    first, second, states = torch.nn.Conv1d(5, 6, 2), torch.nn.Linear(4, 3), []
    for step in [
        lambda: prune.l1_unstructured(first, "weight", 0.2),
        lambda: prune.ln_structured(first, "weight", 2, 1, 0),
        lambda: prune.random_structured(first, "weight", 0.3, 1),
        lambda: prune.random_unstructured(first, "weight", 5),
        lambda: prune.ln_structured(first, "weight", 0.5, float("inf"), 0),
        lambda: prune.l1_unstructured(second, "bias", 1, importance_scores=torch.tensor([2.0, -3.0, 1.0])),
        lambda: prune.global_unstructured(
            [(first, "weight"), (second, "weight")], prune.L1Unstructured, amount=0.4
        ),
        lambda: prune.remove(first, "weight"),
    ]:
        step()
        states.append(
            plain(torch, [[*x.state_dict().items(), x.weight, prune.is_pruned(x)] for x in (first, second)])
        )
    return states


def orthogonal_run(torch, shape, orthogonal_map, use_trivialization):
    torch.manual_seed(0)
    layer = torch.nn.Linear(*shape, dtype=torch.float64)
    torch.nn.utils.parametrizations.orthogonal(
        layer, "weight", orthogonal_map, use_trivialization=use_trivialization
    )
    start, optimizer = (
        plain(torch, [layer.weight, layer.state_dict()]),
        torch.optim.SGD(layer.parameters(), 0.1),
    )
    for step in range(3):
        (layer.weight * wave(torch, layer.weight.shape, step, "float64")).sum().backward()
        optimizer.step()
    return [start, plain(torch, layer.weight)]


def averaging_run(torch, kind, use_buffers):
    swa = torch.optim.swa_utils
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    options = {kind: getattr(swa, f"get_ema_{kind}")(0.7)} if kind else {}
    averaged, optimizer = (
        swa.AveragedModel(model, use_buffers=use_buffers, **options),
        torch.optim.SGD(model.parameters(), 0.1),
    )
    batches = [wave(torch, (4, 2), at) for at in range(4)]
    for at, batch in enumerate(batches):
        model(batch)
        descend(torch, optimizer, [at])
        averaged.update_parameters(model)
    before = plain(torch, averaged.state_dict())
    swa.update_bn([(batch, None) for batch in batches], averaged)
    return [before, plain(torch, averaged.state_dict())]


def muon_run(torch, options):
    params = [wave(torch, shape, 1).requires_grad_() for shape in [(3, 7), (6, 2)]]
    optimizer = torch.optim.Muon(params, lr=0.02, **options)
    descend(torch, optimizer, range(4))
    return plain(torch, [params, optimizer.state_dict()])


def ctc_run(torch, zero_infinity):
    scores = wave(torch, (7, 4, 5), 0, "float64").requires_grad_()
    targets = torch.tensor([[1, 1, 3], [4, 2, 0], [2, 2, 2], [0, 0, 0]])
    lengths = torch.tensor([7, 5, 4, 3]), torch.tensor([3, 2, 3, 0])
    losses = torch.nn.CTCLoss(reduction="none", zero_infinity=zero_infinity)(scores, targets, *lengths)
    losses.backward(wave(torch, (4,), 1, "float64"))
    return plain(torch, [losses, scores.grad])


RUNS = {
    **{f"autocast-{text.strip()}": (autocast_run, text.strip()) for text in CASTS.split(";")},
    "prune": (prune_run,),
    **{
        f"orthogonal-{shape}-{name}-{trivial}": (orthogonal_run, shape, name, trivial)
        for shape in [(3, 3), (2, 4), (4, 2)]
        for name in (None, "cayley", "householder")
        for trivial in (True, False)
    },
    **{
        f"averaging-{kind}-{buffers}": (averaging_run, kind, buffers)
        for kind, buffers in [
            (None, False),
            ("avg_fn", True),
            ("multi_avg_fn", False),
            ("multi_avg_fn", True),
        ]
    },
    "muon": (muon_run, {}),
    "muon-plain": (muon_run, {"nesterov": False, "ns_steps": 2, "adjust_lr_fn": "match_rms_adamw"}),
    **{f"ctc-{flag}": (ctc_run, flag) for flag in (False, True)},
}
