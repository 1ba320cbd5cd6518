"""`manage.py` for the model's server. It applies the mutation in $MODEL_MUTATION, and selects fault points by file."""

import os
from contextlib import suppress

import django
from django.conf import settings

from kandev import cli


class ArmedFaultPoint:
    """Equal to the name in the trigger file, so that a history can change KANDEV_CRASH_AT without a restart."""

    def __eq__(self, name):
        with suppress(FileNotFoundError):
            return name == (settings.DATA_DIR / "crash").read_text()
        return False


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "kandev.settings"
    settings.KANDEV_CRASH_AT = ArmedFaultPoint()
    if mutation_name := os.environ.get("MODEL_MUTATION"):
        django.setup()
        from tests.git_model import mutations

        getattr(mutations, mutation_name)()
    cli.main()
