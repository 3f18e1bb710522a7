"""Small ops without their frame of Python. A view's kernel serves every device, and never declines."""

from penlight import _C
from penlight._dispatch.kernels import tuned
from penlight._ops.nn import dropout_layers
from penlight._ops.shape import copies, views

tuned(views._view)(_C.view)
tuned(views.transpose)(_C.transpose)
tuned(views.unsqueeze)(_C.unsqueeze)
tuned(views.squeeze)(_C.squeeze)
tuned(views.view)(_C.view_by_shape)
tuned(views.reshape)(_C.reshaped_view)
tuned(copies._copy)(_C.copy_as)
tuned(copies.contiguous)(_C.already_contiguous)
tuned(dropout_layers.dropout)(_C.idle_dropout)
