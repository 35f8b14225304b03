"""`python -m jax_ctc`: the versions, the kernels that each device gets, and a quick self-check."""

import platform
import sys

import jax
import jaxlib

import jax_ctc
from jax_ctc._self_check import CHECKS
from jax_ctc._xla import extensions


def describe_kernels(device: jax.Device) -> str:
    name = "cuda" if "cuda" in device.client.platform_version.lower() else device.platform
    extension = extensions.by_platform.get(name)
    if extension is None:
        return f"plain JAX, because {extensions.why_missing(name)}"
    if name == "cuda":
        return "CUDA kernels"
    return f"{extension.module.active_isa()} kernels, the widest that this processor runs"


def self_check(device: jax.Device) -> bool:
    """Runs every operation on the device, and says which fail."""
    failures = 0
    for name, check in CHECKS.items():
        try:
            with jax.default_device(device):
                check()
        except (AssertionError, RuntimeError, ValueError) as error:
            failures += 1
            print(f"  self-check of {name} FAILED: {error}")
    if not failures:
        print(f"  self-check passed for all {len(CHECKS)} operations")
    return not failures


def main() -> int:
    print(
        f"jax_ctc {jax_ctc.__version__}, jax {jax.__version__}, jaxlib {jaxlib.__version__}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    if cuda := extensions.by_platform.get("cuda"):
        major, rest = divmod(cuda.module.cuda_version, 1000)
        unused = "" if jax.default_backend() == "gpu" else ", but JAX finds no GPU"
        print(f"The CUDA kernels are built, with CUDA {major}.{rest // 10}{unused}")
    else:
        print(extensions.cuda_problem)

    passed = True
    for device in dict.fromkeys([*jax.local_devices(), *jax.local_devices(backend="cpu")]):
        print(f"{device} ({device.device_kind}): {describe_kernels(device)}", flush=True)
        passed &= self_check(device)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
