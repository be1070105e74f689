"""The shell's three options for a prior, as the one that `bayes` takes."""

from pathlib import Path
from typing import Any

from leastwise.estimators.bayes.estimator import BayesFit
from leastwise.estimators.bayes.prior import Prior
from leastwise.results.fit import load_fit
from leastwise.support.errors import InputError


def with_prior(prior: Path | None = None, **options: Any) -> dict[str, Any]:
    """The options, with the prior that --prior, or --prior-mean and --prior-sd, describe."""
    stated = {
        name: options.pop(f"prior_{name}") for name in ("mean", "sd") if f"prior_{name}" in options
    }
    if prior is None:
        return options | {"prior": Prior(**stated) if stated else None}
    earlier = load_fit(prior)
    if stated or not isinstance(earlier, BayesFit):
        raise InputError(
            "--prior takes a model saved by `bayes`, in place of --prior-mean and --prior-sd."
        )
    return options | {"prior": earlier.posterior}
