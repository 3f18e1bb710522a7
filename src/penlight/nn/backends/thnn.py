"""Before PyTorch 1.3, a pickled module called the function below for its `_backend`, which nothing uses."""


def _get_thnn_function_backend() -> None:
    return None
