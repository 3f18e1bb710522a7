"""Random programs of views, writes and backward passes end as they do in PyTorch."""

import json
import subprocess

import penlight
from tests.autograd import programs

COUNT = 600


def test_random_programs_agree_with_pytorch(peer):
    answers = json.loads(subprocess.check_output([peer, programs.__file__, str(COUNT)]))
    accepted = [(seed, answer) for seed, answer in enumerate(answers) if answer is not None]
    gradients = 0
    for seed, answer in accepted:
        gradients += programs.compare(
            programs.run(penlight, programs.generate(seed, overlaps=False)[0]), answer
        )
    assert len(accepted) > COUNT // 3 and gradients > COUNT // 3
