"""Every layer, in a file named as the one that PyTorch's pickles look in."""

from typing import TYPE_CHECKING

from penlight._names.discovery import explain_gaps
from penlight.nn.modules._sync_batchnorm import SyncBatchNorm as SyncBatchNorm
from penlight.nn.modules.activation import *  # noqa: F403
from penlight.nn.modules.adaptive import *  # noqa: F403
from penlight.nn.modules.batchnorm import *  # noqa: F403
from penlight.nn.modules.channelshuffle import *  # noqa: F403
from penlight.nn.modules.container import *  # noqa: F403
from penlight.nn.modules.conv import *  # noqa: F403
from penlight.nn.modules.distance import *  # noqa: F403
from penlight.nn.modules.dropout import *  # noqa: F403
from penlight.nn.modules.flatten import *  # noqa: F403
from penlight.nn.modules.fold import *  # noqa: F403
from penlight.nn.modules.instancenorm import *  # noqa: F403
from penlight.nn.modules.linear import *  # noqa: F403
from penlight.nn.modules.loss import *  # noqa: F403
from penlight.nn.modules.module import Module as Module
from penlight.nn.modules.normalization import *  # noqa: F403
from penlight.nn.modules.padding import *  # noqa: F403
from penlight.nn.modules.pixelshuffle import *  # noqa: F403
from penlight.nn.modules.pooling import *  # noqa: F403
from penlight.nn.modules.rnn import *  # noqa: F403
from penlight.nn.modules.sparse import *  # noqa: F403
from penlight.nn.modules.transformer import *  # noqa: F403
from penlight.nn.modules.upsampling import *  # noqa: F403

if not TYPE_CHECKING:  # only the classes: the submodule `utils` would hide `nn.utils`
    __all__ = [name for name, value in globals().items() if isinstance(value, type)]

explain_gaps(__name__)
