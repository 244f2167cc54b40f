"""Whether the driver can run what NVRTC compiles, and what to do when it cannot."""

from cuda.bindings import driver

from harness.compiler import nvrtc
from harness.spec.errors import MachineError

Version = tuple[int, int]

# The first driver of each major version of CUDA. Within one, any driver loads any cubin.
_FIRST_DRIVER = {12: 525, 13: 580}
# pip leaves these behind when it installs CUDA 12's, and the loader would go on preferring them.
_CUDA_13_WHEELS = "nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt nvidia-cublas"
_WITHOUT_A_GPU = "`python -m harness build` and `python -m harness report` need no GPU"

NO_DRIVER = f"no NVIDIA driver was found: use a machine with an H100. {_WITHOUT_A_GPU}"
_NO_GPU = (
    "the NVIDIA driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and start a "
    f"container with `--gpus all`. {_WITHOUT_A_GPU}"
)
_MISMATCH = (
    "the driver's library and its kernel module differ in version: reboot after a driver upgrade, "
    "and take any cuda-compat folder off LD_LIBRARY_PATH"
)
_START_FAILURES = {
    "CUDA_ERROR_NO_DEVICE": _NO_GPU,
    "CUDA_ERROR_STUB_LIBRARY": (
        "the libcuda that loaded is the toolkit's stub, not a driver: take its `stubs` folder off "
        f"LD_LIBRARY_PATH. {_WITHOUT_A_GPU}"
    ),
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": _MISMATCH,
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": _MISMATCH,
    "CUDA_ERROR_SYSTEM_NOT_READY": (
        "the GPUs wait for their NVSwitch fabric: run `systemctl start nvidia-fabricmanager`"
    ),
}


def driver_cuda_version() -> Version | None:
    """The newest CUDA that the driver supports, or None with no driver."""
    try:
        status, version = driver.cuDriverGetVersion()
    except RuntimeError:
        return None
    if status != driver.CUresult.CUDA_SUCCESS or not version:
        return None
    return version // 1000, version % 1000 // 10


def driver_mismatch(supported: Version, compiler: Version) -> str | None:
    """Why a driver for CUDA `supported` cannot load this NVRTC's cubins, with the remedy."""
    if supported[0] >= compiler[0]:
        return None
    first = _FIRST_DRIVER.get(compiler[0])
    needed = f"driver {first} or newer" if first else f"a driver for CUDA {compiler[0]}"
    cause = (
        f"the driver supports CUDA {supported[0]}.{supported[1]}, and NVRTC "
        f"{compiler[0]}.{compiler[1]} needs {needed}"
    )
    if supported[0] not in _FIRST_DRIVER:
        choices = (f"{n} or newer for `pip install '.[cu{v}]'`" for v, n in _FIRST_DRIVER.items())
        return f"{cause}: upgrade the NVIDIA driver, to {', or to '.join(choices)}"
    removal = f"pip uninstall -y {_CUDA_13_WHEELS} && " if compiler[0] == 13 else ""
    return f"{cause}: in the checkout, run `{removal}pip install '.[cu{supported[0]}]'`"


def start_failure(status: str) -> str:
    """The cause and the remedy for the name of an error that `cuInit` returned."""
    general = (
        f"the NVIDIA driver did not start ({status}): check that `nvidia-smi` works. "
        f"{_WITHOUT_A_GPU}"
    )
    return _START_FAILURES.get(status, general)


def require_driver() -> None:
    """Starts the driver, or raises `MachineError`. pip cannot see a driver, so this has to."""
    supported = driver_cuda_version()
    if supported and (mismatch := driver_mismatch(supported, nvrtc.version())):
        raise MachineError(mismatch)
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise MachineError(NO_DRIVER) from None
    if status != driver.CUresult.CUDA_SUCCESS:
        raise MachineError(start_failure(status.name))
    if not driver.cuDeviceGetCount()[1]:
        raise MachineError(_NO_GPU)
