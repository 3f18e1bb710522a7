"""What vmap does with its arguments, writes, draws and custom Functions."""

import threading

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import distributions
from penlight.func import grad, jacrev, vmap
from penlight.testing import assert_close

ROWS = torch.arange(12.0).view(4, 3)


def test_the_function_runs_once_for_each_chunk():
    for chunk_size, count in [(None, 1), (3, 2), (1, 4)]:
        calls = []
        function = lambda row, calls=calls: (calls.append(row.shape) or row * 2, 5)  # noqa: E731
        doubled, five = vmap(function, out_dims=(1, None), chunk_size=chunk_size)(ROWS)
        assert (calls, five) == ([(3,)] * count, 5) and doubled.equal(2 * ROWS.T)


def test_an_empty_batch_gives_the_shapes():
    assert vmap(lambda row: row.outer(row).softmax(0).histc(5))(ROWS[:0]).shape == (0, 5)


def test_a_0d_slice_promotes_as_a_0d_tensor_does():
    found = vmap(lambda scale: torch.ones(2).half() / 1024 * scale)(
        torch.tensor([65536.0, 1024], dtype=float)
    )
    assert (found.dtype, found.tolist()) == (torch.float16, [[64, 64], [1, 1]])


@pytest.mark.parametrize(
    "read",
    [
        float,
        bool,
        torch.Tensor.tolist,
        torch.Tensor.numpy,
        torch.Tensor.data_ptr,
        torch.Tensor.untyped_storage,
    ],
)
def test_python_cannot_read_a_slice(read):
    with pytest.raises(RuntimeError, match="cannot read"):
        vmap(read)(torch.ones(2))


def test_a_slice_prints_its_batch():
    texts = []
    vmap(lambda x: texts.append(repr(x)) or x)(torch.tensor([1, 2]))
    assert texts == ["BatchedTensor([1, 2])"]


def test_a_slice_that_escapes_raises():
    kept = []
    vmap(lambda row: kept.append(row) or row)(ROWS)
    for use in (torch.exp, torch.sum, torch.empty(3).copy_, lambda x: x.zero_()):
        with pytest.raises(RuntimeError, match="outlived"):
            use(kept[0])


def test_a_write_to_an_older_tensor_is_refused_and_loses_nothing():
    total, norm = torch.ones(3), torch.nn.BatchNorm1d(3)
    with pytest.raises(RuntimeError, match="not mapped"):
        vmap(total.add_)(ROWS)
    with pytest.raises(RuntimeError, match="not mapped"):
        vmap(norm)(ROWS.view(2, 2, 3))
    assert total.tolist() == [1] * 3 and norm.running_mean.tolist() == [0] * 3


def test_a_write_to_an_argument_reaches_it_and_its_history():
    weight = torch.full((3,), 2.0, requires_grad=True)
    rows = ROWS.T.clone()
    vmap(lambda row: row.mul_(weight).sum(), 1)(rows)
    assert rows.equal(2 * ROWS.T)
    assert_close(torch.autograd.grad(rows.sum(), weight)[0], ROWS.sum(0))


def test_a_write_to_a_result_that_backward_needs_is_noticed():
    result = vmap(torch.exp)(ROWS.clone().requires_grad_()).add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        result.sum().backward()


def test_backward_inside_is_refused():
    with pytest.raises(RuntimeError, match=r"func\.grad"):
        vmap(lambda row: row.sum().backward())(ROWS.clone().requires_grad_())


def test_an_index_out_of_range_does_not_reach_the_next_slice():
    for function in (lambda row, at: row[at], lambda row, at: row.index_select(0, at)):
        with pytest.raises((IndexError, RuntimeError), match="3"):
            vmap(function)(ROWS, torch.tensor([[3], [0], [0], [0]]))


def test_indices_that_differ_between_slices():
    table, tokens = torch.randn(5, 2), torch.tensor([[0, 4, 4], [1, 2, 3]])
    loss = lambda table, row: F.cross_entropy(F.embedding(row, table), row % 2)  # noqa: E731
    assert_close(
        vmap(grad(loss), (None, 0))(table, tokens), torch.stack([grad(loss)(table, row) for row in tokens])
    )


def test_an_op_whose_path_depends_on_values_loops_alone():
    calls, masks = [], torch.tensor([[1, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 1]]).bool()

    def loss(row, mask):
        calls.append(row)
        return row.masked_select(mask).square().sum()

    assert_close(vmap(grad(loss))(ROWS, masks), 2 * ROWS * masks)
    assert len(calls) == 1
    with pytest.raises(RuntimeError, match="differ in size"):
        vmap(torch.nonzero)(ROWS)


def test_distributions_check_their_arguments_and_score():
    found = vmap(lambda row: distributions.Normal(row, 2.0).log_prob(row.flip(0)))(ROWS)
    assert_close(found, distributions.Normal(ROWS, 2.0).log_prob(ROWS.flip(1)))


DRAWS = {
    "factory": lambda row: torch.rand(64),
    "like": torch.randn_like,
    "own generator": lambda row: torch.rand(64, generator=torch.Generator().manual_seed(1)),
    "dropout": F.dropout,
    "permutation": lambda row: torch.randperm(64),
    "multinomial": lambda row: torch.ones(64).multinomial(64),
    "gamma": lambda row: distributions.Gamma(torch.ones(64), 1.0).sample(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_each_kind_of_randomness(name):
    ones = torch.ones(3, 64)
    with pytest.raises(RuntimeError, match="randomness"):
        vmap(DRAWS[name])(ones)
    same, different = (vmap(DRAWS[name], randomness=kind)(ones) for kind in ("same", "different"))
    assert [len(each.unique(dim=0)) for each in (same, different)] == [1, 3]
    if name in ("permutation", "multinomial"):
        assert different.sort().values.equal(torch.arange(64).expand(3, 64))


def test_nested_randomness_and_chunks():
    inner = vmap(lambda x: torch.rand(()), randomness="same", chunk_size=2)
    found = vmap(inner, randomness="different")(ROWS)
    assert (found == found[:, :1]).all() and len(found.unique()) == 4


def test_draws_follow_mapped_probabilities():
    chances = torch.eye(3)
    assert vmap(torch.bernoulli, randomness="different")(chances).equal(chances)
    found = vmap(lambda row: row.multinomial(2, True), randomness="different")(chances)
    assert found.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_another_thread_draws_as_usual():
    drawn = []

    def function(row):
        thread = threading.Thread(target=lambda: drawn.append(torch.rand(2).tolist()))
        thread.start()
        thread.join()
        return row

    vmap(function)(ROWS)
    assert len(drawn[0]) == 2


class InNumPy(torch.autograd.Function):
    """`scale * x * x`, which vmap cannot see into."""

    @staticmethod
    def forward(x, scale):
        return torch.as_tensor(scale * x.detach().numpy() ** 2)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        return 2 * ctx.scale * ctx.saved_tensors[0] * gradient, None

    @staticmethod
    def vmap(info, in_dims, x, scale):
        assert in_dims == (0, None) and len(x) == info.batch_size
        return InNumPy.apply(x, scale), 0


def test_a_function_has_its_own_rule():
    assert vmap(vmap(lambda x: InNumPy.apply(x, 3)))(ROWS).equal(3 * ROWS * ROWS)
    assert vmap(grad(lambda row: InNumPy.apply(row, 3).sum()))(ROWS).equal(6 * ROWS)


def test_jacrev_loops_over_a_backward_that_reads_its_gradient():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gradient: torch.from_numpy(2 * gradient.numpy()))

    assert jacrev(Doubled.apply)(ROWS[0]).equal(2 * torch.eye(3))


@pytest.mark.parametrize(
    "make",
    [
        lambda a: distributions.Beta(a, a + 1),
        lambda a: distributions.VonMises(a, a + 1),
        lambda a: distributions.Binomial(30, a),
        lambda a: distributions.Wishart(a[0] + 5, a.diag()),
        distributions.Geometric,
        distributions.Categorical,
    ],
)
def test_distributions_with_mapped_parameters_sample(make):
    parameters = (ROWS + 1) / 13
    samples = vmap(lambda a: make(a).sample(), randomness="different")(parameters)
    expected = torch.stack([make(a).log_prob(sample) for a, sample in zip(parameters, samples)])
    assert_close(vmap(lambda a, sample: make(a).log_prob(sample))(parameters, samples), expected)
