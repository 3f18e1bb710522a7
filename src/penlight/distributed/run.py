"""`torchrun`, which is also `python -m torch.distributed.run`."""

from penlight._cli.torchrun import get_args_parser, main, parse_args, run

__all__ = ["get_args_parser", "main", "parse_args", "run"]

if __name__ == "__main__":
    main()
