"""`python -m torch.distributed.launch`: torchrun's forerunner, which passes the script `--local-rank=N`."""

from argparse import Namespace
from collections.abc import Sequence

from penlight.distributed.run import get_args_parser
from penlight.distributed.run import run as launch


def parse_args(args: Sequence[str] | None) -> Namespace:
    """torchrun's options, and `--use-env`."""
    parser = get_args_parser()
    parser.add_argument("--use-env", "--use_env", action="store_true", help="do not pass --local-rank")
    return parser.parse_args(args)


def main(args: Sequence[str] | None = None) -> None:
    """Runs the job."""
    launch(parse_args(args))


if __name__ == "__main__":
    main()
