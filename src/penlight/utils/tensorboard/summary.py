"""Summaries that a logger builds for itself."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2

from penlight.utils.tensorboard import _summaries


def hparams(
    hparam_dict: dict[str, Any],
    metric_dict: dict[str, Any],
    hparam_domain_discrete: dict[str, list[Any]] | None = None,
) -> tuple[Summary, ...]:
    """The experiment's columns, this run's row, and the mark of its end."""
    end = plugin_data_pb2.HParamsPluginData(session_end_info={"status": api_pb2.STATUS_SUCCESS})
    mark = _summaries._summary(metadata.SESSION_END_INFO_TAG, metadata=metadata.create_summary_metadata(end))
    return *_summaries.settings(hparam_dict, metric_dict, hparam_domain_discrete or {}), mark
