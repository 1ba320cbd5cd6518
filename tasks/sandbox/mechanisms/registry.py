from django.conf import settings

from tasks.sandbox.mechanisms.base import Mechanism
from tasks.sandbox.mechanisms.bubblewrap import Bubblewrap
from tasks.sandbox.mechanisms.sandbox_runtime import SandboxRuntime

MECHANISMS: dict[str, Mechanism] = {"bubblewrap": Bubblewrap(), "sandbox-runtime": SandboxRuntime()}


def get_mechanism() -> Mechanism:
    return MECHANISMS[settings.KANDEV_SANDBOX]
