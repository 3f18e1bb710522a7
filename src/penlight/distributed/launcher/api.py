"""`elastic_launch` and its settings."""

from penlight._cli.torchrun.functions import LaunchConfig, elastic_launch

__all__ = ["LaunchConfig", "elastic_launch"]
