"""Prints what seeded samplers and loaders yield. test_loaders.py runs it under both libraries."""

import json
import random

import numpy as np
import torch
from torch.utils import data


class Draws(data.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        info = data.get_worker_info()
        drawn = torch.randint(1000, ()), random.randrange(1000), np.random.randint(1000)
        return index, info.id, str(info.seed), *drawn


class Uneven(data.IterableDataset):
    def __iter__(self):
        id = data.get_worker_info().id
        return iter([100 * id + random.randrange(100) for _ in range([5, 1, 8][id])])


class Eager:
    """Draws as soon as it is asked for an iterator."""

    def __iter__(self):
        return iter(torch.randperm(6).view(3, 2).tolist())


def listed(value):
    if isinstance(value, list | tuple):
        return [listed(each) for each in value]
    return value.tolist() if isinstance(value, torch.Tensor) else value


def loaders(generator):
    ten = range(10)
    samplers = [
        data.RandomSampler(ten, generator=generator),
        *(data.RandomSampler(ten, False, count, generator) for count in (3, 20, 23)),
        *(data.RandomSampler(ten, True, count, generator) for count in (5, 64, 70)),
        data.SubsetRandomSampler([9, 7, 5, 3], generator),
        *(data.WeightedRandomSampler([1, 0, 3, 2.5, 9], 4, again, generator) for again in (True, False)),
    ]
    for sampler in samplers:
        yield data.DataLoader(ten, 4, sampler=sampler, generator=generator)
    table = data.TensorDataset(torch.arange(20).view(10, 2), torch.arange(10))
    for lengths in ([0.33, 0.33, 0.34], [6, 4]):
        for part in data.random_split(table, lengths, generator):
            yield data.DataLoader(part, 2, shuffle=True, drop_last=True, generator=generator)
    yield data.DataLoader(ten, batch_sampler=Eager())
    for persistent in (False, True):
        workers = {"persistent_workers": persistent, "generator": generator}
        yield data.DataLoader(Draws(), 2, shuffle=True, num_workers=2, **workers)
        yield data.DataLoader(ten, batch_sampler=Eager(), num_workers=1, **workers)
        yield data.DataLoader(Uneven(), 2, drop_last=persistent, num_workers=3, **workers)


if __name__ == "__main__":
    torch.manual_seed(3)
    for generator in (None, torch.Generator().manual_seed(4)):
        for loader in loaders(generator):
            epochs = [listed(list(loader)), listed(next(iter(loader))), listed(list(loader))]
            print(json.dumps([epochs, torch.randint(1000, ()).item()]))
