"""Tensors from data, factories, legacy types, limits and defaults behave as in PyTorch."""


def test_tensors_from_python_data(pytorch):
    inputs = """
        []; [[], []]; [[1], 2]; [1, [2]]; [[1], [2, 3]]; [True, 2]; (1, 2.5, 1j); range(3); torch.Size([2, 3])
        'a'; ['a']; [1, 'a']; b'ab'; bytearray(b'ab'); None; [1, None]; {1: 2}; {1, 2}; iter([1])
        [2**70, 1.0]; [2**70], dtype=torch.float32; [2**63], dtype=torch.uint64; [1e40]; [1], dtype=float
        [300], dtype=torch.uint8; [-1], dtype=torch.uint8; [1.7, -1.7], dtype=torch.int32; [nan], dtype=int
        [2, 0, 0.5], dtype=torch.bool; [1j], dtype=torch.float32; [1], requires_grad=True; [1.], device='meta'
        np.float64(1); [np.float64(1)]; [np.float32(1), 2.0]; [np.int8(1), np.uint8(2)]; [np.bool_(True)]
        [np.ones(2), np.zeros(2)]; [np.ones(1), [2]]; [[np.ones(1)], [np.zeros(1)]]; [np.ones(2), np.ones(3)]
        np.array(['a']); np.array([1, None]); np.array([1], '>i4'); np.ones(2, np.uint16)
        [torch.tensor(1), torch.tensor(2.)]; [torch.ones(1), torch.ones(1)]; torch.ones(2, requires_grad=True)
        deque([1, 2]); [Fraction(1, 2)], dtype=torch.float32
    """
    imports = "from collections import deque; from fractions import Fraction"
    cases = [case.strip() for line in inputs.strip().splitlines() for case in line.split(";")]
    pytorch.check(f"{imports}; torch.tensor({case})" for case in cases)
    pytorch.check("x = []; x.append(x); torch.tensor(x)")


def test_what_shares_memory(pytorch):
    pytorch.check(
        """
        a = np.ones(2); torch.tensor(a)[0] = 5; a
        a = np.ones(2); torch.as_tensor(a)[0] = 5; a
        a = np.ones(2); torch.as_tensor(a, dtype=float)[0] = 5; a
        a = np.ones(2); torch.as_tensor(a, dtype=torch.float32)[0] = 5; a
        a = np.ones(2); torch.asarray(a)[0] = 5; a
        a = np.ones(2); torch.asarray(a, copy=True)[0] = 5; a
        a = bytearray(8); torch.frombuffer(a, dtype=torch.int16, offset=2, count=2).fill_(257); a
        torch.asarray(np.ones(2), dtype=torch.float32, copy=False)
        torch.asarray(np.float32(2)), torch.asarray(bytearray(8))
        torch.asarray(torch.ones(2, requires_grad=True))
        torch.frombuffer(b'', dtype=torch.uint8)
        torch.frombuffer([1], dtype=torch.uint8)
        """
    )


def test_factories(pytorch):
    pytorch.check(
        """
        torch.arange(torch.tensor(4)), torch.arange(np.float32(4)), torch.arange(start=1, end=3)
        torch.arange(-0.9, 2.1, 2.0, dtype=torch.int64), torch.arange(-0.9, 2.1, 2.0, dtype=torch.int32)
        torch.arange(0, 1, 0.3, dtype=torch.int64)
        torch.arange(300, dtype=torch.uint8), torch.arange(1000, dtype=torch.bfloat16)
        torch.range(1, 4), torch.range(1, 4, 0.7), torch.range(4, 1, -2, dtype=torch.int32)
        torch.linspace(-5.5, 10, 7, dtype=torch.int64), torch.logspace(0, 3, 4, base=-2)
        torch.zeros([torch.tensor(2), 3]), torch.zeros(np.int32(2)), torch.zeros(size=(2,))
        [torch.ones(2, dtype=kind) for kind in (bool, int, float, complex)], torch.arange(3, dtype=float)
        torch.zeros(2, dtype=np.float32)
        torch.zeros(2, device='bad')
        torch.zeros(2**62, 4)
        torch.zeros(2, dtype=torch.int64, requires_grad=True)
        [torch.full((2,), value) for value in (True, 2, 2.5, 1j, np.float64(2), torch.tensor(2))]
        torch.full((2,), nan, dtype=torch.int8)
        torch.full_like(torch.ones(2), 1j)
        torch.empty_permuted((2, 3, 4), (2, 0, 1)).stride(), torch.empty_strided((2, 3), (1, 5)).stride()
        torch.empty_like(torch.ones(4, 6).t()[::2]).stride()
        torch.ones_like(torch.ones(3).expand(2, 3)).stride()
        """
    )


def test_legacy_types(pytorch):
    pytorch.check(
        """
        torch.Tensor(), torch.Tensor([1, 2]), torch.Tensor((2, 0)), torch.Tensor(np.arange(2))
        torch.Tensor(2, 3).shape, torch.Tensor(torch.Size([2, 0])), torch.FloatTensor(size=(0, 2))
        torch.Tensor(torch.ones(2).long())
        torch.Tensor(2.0)
        torch.Tensor(-1)
        torch.Tensor([1], dtype=torch.float32)
        torch.LongTensor([1.7]), torch.LongTensor(np.ones(2)), torch.BoolTensor([0, 2]), torch.HalfTensor([1])
        torch.LongTensor(torch.ones(2))
        torch.ByteTensor([256])
        torch.FloatTensor(torch.ones(3).storage())
        [isinstance(torch.ones(1), kind) for kind in (torch.FloatTensor, torch.LongTensor, torch.Tensor)]
        torch.FloatTensor, torch.FloatTensor.dtype, torch.FloatTensor.is_cuda, torch.FloatTensor.__name__
        import pickle; pickle.loads(pickle.dumps(torch.FloatTensor))
        x = torch.ones(1); x.type(), x.bool().type(), x.to('meta').type()
        torch.typename(torch.ones(1)), torch.typename(1)
        x = torch.ones(1); x.type(torch.LongTensor), x.type('torch.IntTensor'), x.long().type(torch.Tensor)
        torch.ones(1).type('x')
        x = torch.ones(1).long(); x.new(2, 0), x.new([1, 2]), x.new()
        """
    )


def test_limits(pytorch):
    floats = [f"torch.{name}" for name in ("half", "bfloat16", "float", "double", "cfloat", "int8")]
    fields = "i, i.bits, i.eps, i.max, i.min, i.tiny, i.smallest_normal, i.resolution, i.dtype"
    pytorch.check(f"i = torch.finfo({kind}); {fields}" for kind in (*floats, "float", ""))
    integers = [f"torch.{name}" for name in ("uint8", "int8", "int32", "int64", "uint64", "bool", "half")]
    pytorch.check(f"i = torch.iinfo({kind}); i, i.bits, i.max, i.min, i.dtype" for kind in (*integers, "int"))


def test_defaults(pytorch):
    made = "torch.tensor(1.5), torch.Tensor([1]), torch.rand(2), torch.arange(2.), torch.eye(1), repr(x)"
    changes = [f"set_default_dtype(torch.{name})" for name in ("float64", "float16", "bfloat16", "int32")]
    changes += [f"set_default_tensor_type(torch.{name}Tensor)" for name in ("Double", "Long")]
    pytorch.check(f"x = torch.ones(1); torch.{change}; {made}, torch.finfo()" for change in changes)
    pytorch.check(
        "x = torch.ones(1); torch.set_default_device('meta'); torch.get_default_device(), repr(x), "
        "torch.tensor(1.5), torch.Tensor([1]), torch.empty(2), "
        "torch.as_tensor(x), torch.tensor(x), torch.empty_like(x).device, torch.from_numpy(np.ones(1))"
    )


def test_exchange_with_numpy(pytorch):
    pytorch.check(
        """
        torch.from_numpy(np.array(1.5)), torch.from_numpy(np.ones((0, 3)))
        torch.from_numpy(np.broadcast_to(np.ones(2), (3, 2))).stride()
        torch.from_numpy(np.arange(3)[::-1])
        torch.from_numpy(np.float32(1))
        torch.from_numpy(np.zeros(3, 'i1,f4')['f1'])
        torch.from_numpy(np.array(['2020'], 'datetime64'))
        torch.ones(2, requires_grad=True).numpy()
        torch.ones(2).bfloat16().numpy()
        torch.tensor([1j]).conj().numpy()
        torch.tensor([1j], requires_grad=True).conj().numpy(force=True)
        torch.ones(2, 3).t().numpy().strides, torch.ones(2).expand(3, 2).numpy().strides
        x = torch.ones(2); np.array(x, dtype='int8'), np.array([x, x]), np.array([x[0], x[1]])
        x = torch.ones(2); np.sin(x), np.isnan(x), np.maximum(x, 3), np.concatenate([x, x])
        x = torch.ones(2); x + np.ones(2), x * np.float64(2), np.float64(2) * x, x == np.ones(2)
        x = torch.ones(2); x == None, x != 'a'
        torch.ones(2) + [1, 2]
        torch.from_dlpack(np.arange(6).reshape(2, 3).T).stride(), np.from_dlpack(torch.arange(6)[1::2])
        torch.from_dlpack(torch.ones(2, requires_grad=True))
        torch.from_dlpack([1])
        """
    )
