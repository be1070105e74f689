"""Reaching a scheduler by its address."""

from typing import Any

from distributed import Client

from leastwise.support.errors import InputError

_CONNECT_SECONDS, _WORKER_SECONDS = 2, 10


def connect(address: str) -> Any:
    """A client that is the current scheduler until it is closed."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"The Dask scheduler at {address} cannot be reached ({cause}). Check the address, "
            "which looks like tcp://host:8786, and that the scheduler is running."
        ) from None
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        client.close()
        raise InputError(
            f"The Dask scheduler at {address} has no workers. Start some with `dask worker`."
        ) from None
    return client
