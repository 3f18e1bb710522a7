"""Programs with sparse tensors, which give plain data in penlight and PyTorch alike."""

import copy
import pickle

EXPRESSIONS = """
c; u; r; k; h; e; u.coalesce(); u.to_dense(); h.to_dense(); r.to_dense(); k.to_dense(); e.to_dense()
d.to_sparse(); d.to_sparse(1); d.to_sparse_csr(); d.to_sparse_csc(); u.to_sparse_csr(); r.to_sparse()
r.to_sparse_csc(); k.to_sparse_csr(); t.to_sparse(2); t.to_sparse_csr(dense_dim=1); d[0, 1].to_sparse()
c.values(); r.values(); u.coalesce().values(); c.indices(); r.crow_indices(); r.col_indices(); k.row_indices()
u.clone(); u.float(); r.float(); c.long(); c.bool(); u.detach(); torch.zeros_like(c); d.sparse_mask(c)
c + u; u + u; c - u; r + r; d + u; d - u; d + r; torch.add(d, h, alpha=2); torch.add(c, u, alpha=-3); c + e
d.clone().add_(u, alpha=2); d.clone().sub_(h); u.detach().clone().mul_(3); c.detach().clone().add_(u.detach())
u * 2; 2 * u; u / 4; -u; u * u; c * u; r * r; u * d; d * c; r * d; c * d[0]; c * d[0, 1]; u ** 2; c * e
u.sin(); u.abs().sqrt(); torch.relu(u); r.tanh(); u.isnan(); h.expm1(); u.sign(); torch.nn.functional.relu(c)
u.sum(); u.sum(0); u.sum(1); r.sum(); r.sum(0, keepdim=True); r.sum(1, keepdim=True); h.sum(0); h.sum(1)
S.sum(u); S.sum(u, 0); S.sum(u, (0, 1)); S.sum(h, 1); S.sum(h, 0); S.sum(t.to_sparse(2), (0, 2)); e.sum()
c.long().sum(); u.sum(1, keepdim=True); u.detach().norm(); c.any()
S.softmax(u, 0); S.softmax(u, 1); S.log_softmax(u, 1); S.softmax(h, 0); S.softmax(h, 1); S.softmax(e, 1)
u.t(); r.t(); u.T; u.transpose(0, 1); t.to_sparse().permute(2, 0, 1); u.unsqueeze(0); h.unsqueeze(2)
u[1]; u[1, 2]; u[:, 2]; h[0]; r[1]; u.select(1, -1); u.index_select(0, i); u.index_select(1, i)
h.index_select(1, i); u.narrow_copy(1, 1, 2); torch.cat([c, u]); torch.cat([c, u], 1); torch.cat([h, h], 1)
torch.stack([c, u], 1)
u @ w; r @ w; k @ w; e @ w; u.mm(w); torch.spmm(u, w); S.mm(u, w); S.mm(r, w); S.mm(u.t(), d); d @ u.t()
u @ w[:, 0]; r @ w[:, 0]; d @ r.t(); u @ u.t(); S.mm(c, u.t()); r @ r.t(); d.to_sparse() @ w; (u * 2).t() @ d
S.mm(r, w, "sum"); S.mm(r, w, "mean"); S.mm(r, w, "amax"); S.mm(r, w, "amin"); c.long() @ w.long()
torch.addmm(w[0], u, w, beta=2, alpha=3); S.addmm(d @ w, u, w, beta=0.5); torch.hspmm(c, w); u @ w[:, :0]
S.sampled_addmm(r, d @ w, w.t(), beta=2, alpha=3); t.to_sparse().bmm(t.mT); torch.nn.functional.linear(d, r)
torch.nn.functional.linear(u, w.t(), w[0]); S.mm(u.to(torch.cdouble) * 1j, w.to(torch.cdouble)).imag
S.mm(torch.sparse_coo_tensor(u._indices(), w[0, :5], (3, 4)), w)
S.mm(torch.sparse_csr_tensor(r.crow_indices(), r.col_indices(), w[0, :5], (3, 4)), w)
F.embedding(i, d, sparse=True); F.embedding(i, d * 2, sparse=True); F.embedding(i, d, 2, sparse=True)
F.embedding(i, d, sparse=True) + d.sum()
F.embedding(i, d, sparse=True) * F.embedding(i.flip(0), d, sparse=True)
F.embedding_bag(i[None], d, sparse=True)
F.embedding_bag(i[None], d, mode="sum", sparse=True, per_sample_weights=w[:1, :3])
F.embedding(i, w.t(), sparse=True); F.embedding(i, w.float(), sparse=True)
d.gather(1, i[None], sparse_grad=True); d.gather(0, i.expand(2, 3), sparse_grad=True)
copy.deepcopy(u); pickle.loads(pickle.dumps(r.detach())); pickle.loads(pickle.dumps(u.detach()))
"""
CASES = [each.strip() for each in EXPRESSIONS.replace("\n", ";").split(";") if each.strip()]


def operands(torch):
    def numbers(*shape):
        return (torch.arange(torch.Size(shape).numel(), dtype=torch.float64) * 1.7 + 1).sin().view(shape)

    d = torch.tensor([[0, 1.5, 0, -2], [0, 0, 0, 0], [4, 0, -0.5, 3]], dtype=torch.float64)
    u = torch.sparse_coo_tensor([[2, 0, 2, 1, 0], [3, 1, 3, 2, 0]], numbers(5), (3, 4))
    found = {"c": d.to_sparse(), "r": d.to_sparse_csr(), "k": d.to_sparse_csc(), "h": d.to_sparse(1), "u": u}
    found |= {"e": (d * 0).to_sparse(), "d": d, "w": numbers(4, 19), "t": numbers(2, 3, 4).relu()}
    return {name: each.clone() for name, each in found.items()}, numbers


def plain(tensor):
    return None if tensor is None else [str(tensor.layout), str(tensor.dtype), tensor.to_dense().tolist()]


def evaluate(torch, case, given):
    names = {"torch": torch, "S": torch.sparse, "F": torch.nn.functional, "copy": copy, "pickle": pickle}
    return eval(case, {**names, **given, "i": torch.tensor([2, 0, 2])})


def value(torch, case):
    result = evaluate(torch, case, operands(torch)[0])
    return {"value": plain(result), "shape": list(result.shape)}


def gradients(torch, case):
    given, numbers = operands(torch)
    result = evaluate(torch, case, {name: each.requires_grad_() for name, each in given.items()}).to_dense()
    (result * numbers(*result.shape or (1,))).sum().backward()
    return {name: plain(each.grad) for name, each in given.items() if each.grad is not None}


def trained(torch, name, options):
    table = torch.nn.Embedding.from_pretrained(operands(torch)[0]["w"], freeze=False, sparse=True)
    optimizer = getattr(torch.optim, name)(table.parameters(), lr=0.1, **options)
    for step, rows in enumerate(([0, 2, 0], [1], [2, 2, 1], [0])):
        optimizer.zero_grad(set_to_none=step != 2)
        for _ in range(2):
            table(torch.tensor(rows)).sin().sum().backward()
        optimizer.step()
    return table.weight.tolist()


TRAININGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.5}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("SparseAdam", {}),
    ("SparseAdam", {"maximize": True, "betas": (0.5, 0.8), "eps": 0.01}),
]


def texts(torch):
    given = operands(torch)[0]
    shown = [*given.values(), given["c"].float(), given["r"].int(), given["e"].long(), given["e"].float()]
    shown += [
        torch.nn.Parameter(given["c"]),
        given["u"].clone().requires_grad_(),
        torch.eye(2000).to_sparse(),
    ]
    return list(map(repr, shown))
