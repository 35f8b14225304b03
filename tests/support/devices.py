"""The devices of the sharding tests."""

import jax
import pytest


def four_devices():
    """Four of the kind that the test's kernels run on. The CPU always has them."""
    kind = (jax.config.jax_default_device or jax.devices()[0]).platform
    if len(devices := jax.devices(kind)) < 4:
        pytest.skip(f"needs four {kind} devices")
    return devices[:4]
