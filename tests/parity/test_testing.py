"""The functions of `testing` accept and refuse what PyTorch's do."""

ARGUMENTS = """
    x, x + 1e-6
    x, x + 1e-4
    x.double(), x.double() + 1e-6
    x.half(), x.half() + 9e-4
    x.bfloat16(), x.bfloat16() * 1.01
    x.long(), x.long() + 1
    x.long(), x.long() + 1, rtol=0, atol=1
    x * 1j, x * 1.0000001j
    x > 0, x > 1
    x, x.double()
    x, x.double() + 1e-6, check_dtype=False
    x.long(), x, check_dtype=False
    x, x[:1]
    x[0], 1.0
    x, x.numpy()
    x.numpy(), x.numpy() + 1e-6
    x.numpy(), x.numpy() + 1
    x * nan, x * nan
    x * nan, x * nan, equal_nan=True
    x * inf, x * inf
    x * inf, x * -inf, rtol=inf, atol=inf
    x, x + 1, rtol=1
    x, x * 3, rtol=0.7, atol=0
    x * 3, x, rtol=0.7, atol=0
    x, x.to('meta')
    x.to('meta'), x.to('meta')
    x[:0], x[:0]
    x, torch.ones(4)[::2], check_stride=True
    x, torch.nn.Parameter(x)
    x, torch.nn.Parameter(x), allow_subclasses=False
    1, 1
    1, 1.0
    1, 1.0, check_dtype=False
    1.0, 1 + 1e-9
    1.0, 1 + 1e-6
    np.float32(1), 1.0
    np.int32(1), 1
    True, True
    True, False
    2**62, 2**62 + 1
    None, None
    None, x
    'a', 'a'
    [x, (1, 2)], (x, [1, 2])
    [x, 1], [x, 2]
    [x], [x, x]
    {'a': x, 'b': [1]}, {'b': [1], 'a': x}
    {'a': x}, {'b': x}
    {'a': x}, [x]
    x, x + 1, msg='text'
""".strip().splitlines()


def test_assert_close(pytorch):
    pytorch.check(f"x = torch.ones(2); torch.testing.assert_close({line.strip()})" for line in ARGUMENTS)


def test_assert_allclose(pytorch):
    lines = ("x, x + 5e-5", "x, x + 1e-3", "x, [1, 1]", "x * nan, x * nan", "x, x.double()", "x, x + 1, 1, 0")
    pytorch.check(f"x = torch.ones(2); torch.testing.assert_allclose({line})" for line in lines)


def test_make_tensor(pytorch):
    dtypes = ("bool", "uint8", "int8", "int64", "bfloat16", "float32", "float64", "complex64")
    options = (
        "",
        "low=-2, high=3",
        "low=0.5",
        "high=inf",
        "low=0, high=1, exclude_zero=True",
        "low=2, high=1",
    )
    options += ("noncontiguous=True", "requires_grad=True", "low=nan", "low=300, high=400")
    pytorch.check(
        f"x = torch.testing.make_tensor(2, 3, dtype=torch.{dtype}, device='cpu', {option}); x, x.stride()"
        for dtype in dtypes
        for option in options
    )
