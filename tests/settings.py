"""The production settings, with a temporary data directory and an on-disk test database."""

import atexit
import os
import shutil
import tempfile

os.environ["KANDEV_DATA_DIR"] = _data_directory = tempfile.mkdtemp(prefix="kandev-tests-")
atexit.register(shutil.rmtree, _data_directory, ignore_errors=True)

from kandev.settings import *  # noqa: E402, F403
from kandev.settings import DATA_DIR, DATABASES  # noqa: E402

if DATABASES["default"]["ENGINE"] == "kandev.core.db.sqlite":
    DATABASES["default"]["TEST"] = {"NAME": str(DATA_DIR / "test.sqlite3")}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
