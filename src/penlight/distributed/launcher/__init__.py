"""Starts a function as the ranks of a job."""

from penlight.distributed.launcher.api import LaunchConfig, elastic_launch

__all__ = ["LaunchConfig", "elastic_launch"]
