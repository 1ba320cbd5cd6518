"""Settings, from the environment. docs/operations.md lists the variables."""

import secrets
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from django.utils.csp import CSP

from kandev.settings import data_directory, database, encryption_keys, previews
from kandev.settings.admin import UNFOLD  # noqa: F401
from kandev.settings.api import REST_FRAMEWORK, SPECTACULAR_SETTINGS  # noqa: F401

django_stubs_ext.monkeypatch()
env = environ.Env()
PACKAGE_DIR = Path(__file__).resolve().parents[1]

DATA_DIR = data_directory.open_data_directory()
SECRET_KEY = env.str("KANDEV_SECRET_KEY", "") or data_directory.read_or_create_file(
    DATA_DIR / "secret-key", lambda: secrets.token_hex(32)
)
KANDEV_ENCRYPTION_KEYS = encryption_keys.load_encryption_keys(
    DATA_DIR, SECRET_KEY, env.str("KANDEV_ENCRYPTION_KEY", "")
)
# Worktrees are stored in the data directory, so the host id belongs to that directory and survives a hostname change.
KANDEV_HOST = data_directory.read_or_create_file(
    DATA_DIR / "host", lambda: f"{socket.gethostname()[:50]}-{secrets.token_hex(3)}"
)
KANDEV_URL = env.str("KANDEV_URL", "").rstrip("/")
KANDEV_MAX_AGENTS = env.int("KANDEV_MAX_AGENTS", 8)
KANDEV_WEBHOOK_URL = env.str("KANDEV_WEBHOOK_URL", "")
KANDEV_IDLE_SECONDS = env.float("KANDEV_IDLE_SECONDS", 600)
KANDEV_STALL_SECONDS = env.float("KANDEV_STALL_SECONDS", 600)
KANDEV_SILENCE_SECONDS = env.float("KANDEV_SILENCE_SECONDS", 1800)
KANDEV_TOOL_SECONDS = env.float("KANDEV_TOOL_SECONDS", 3600)
KANDEV_LEASE_SECONDS = env.float("KANDEV_LEASE_SECONDS", 20)
KANDEV_RECONCILE_SECONDS = env.float("KANDEV_RECONCILE_SECONDS", 5)
KANDEV_PULL_REQUEST_POLL_SECONDS = env.float("KANDEV_PULL_REQUEST_POLL_SECONDS", 60)
KANDEV_CHECK_START_SECONDS = env.float("KANDEV_CHECK_START_SECONDS", 120)
KANDEV_MERGE_RETRY_SECONDS = env.float("KANDEV_MERGE_RETRY_SECONDS", 60)
KANDEV_RETRY_SECONDS = env.list("KANDEV_RETRY_SECONDS", float, [1.0, 5.0])
KANDEV_BATCH_SIZE = max(1, env.int("KANDEV_BATCH_SIZE", 25))
KANDEV_SANDBOX = env.str("KANDEV_SANDBOX", "bubblewrap" if sys.platform == "linux" else "sandbox-runtime")
if KANDEV_SANDBOX not in ("bubblewrap", "sandbox-runtime"):
    sys.exit(f"KANDEV_SANDBOX must be bubblewrap or sandbox-runtime. It is {KANDEV_SANDBOX}.")
KANDEV_SANDBOX_PROCESSES = env.int("KANDEV_SANDBOX_PROCESSES", 1024)
KANDEV_SANDBOX_MEMORY_MB = env.int("KANDEV_SANDBOX_MEMORY_MB", 0)  # 0 stands for half of the host's memory.
KANDEV_SANDBOX_TMP_MB = env.int("KANDEV_SANDBOX_TMP_MB", 2048)
KANDEV_PREVIEW_URL = previews.validate_preview_url(env.str("KANDEV_PREVIEW_URL", "").rstrip("/"), KANDEV_URL)
KANDEV_PREVIEW_LISTEN = previews.parse_listen_address(
    env.str("KANDEV_PREVIEW_LISTEN", "127.0.0.1:8001" if KANDEV_PREVIEW_URL else "127.0.0.1:0")
)
KANDEV_PREVIEW_IDLE_SECONDS = env.float("KANDEV_PREVIEW_IDLE_SECONDS", 900)
KANDEV_PREVIEW_START_SECONDS = env.float("KANDEV_PREVIEW_START_SECONDS", 180)
KANDEV_MAX_PREVIEWS = env.int("KANDEV_MAX_PREVIEWS", 8)
KANDEV_CRASH_AT = env.str("KANDEV_CRASH_AT", "")

DEBUG = False
_public_url = urlsplit(KANDEV_URL)
if KANDEV_URL and (_public_url.scheme not in ("http", "https") or not _public_url.hostname or _public_url.path):
    sys.exit(f"KANDEV_URL must be like https://kandev.example, with no path. It is {KANDEV_URL}.")
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *([_public_url.hostname] if _public_url.hostname else [])]
CSRF_TRUSTED_ORIGINS = [f"{_public_url.scheme}://{_public_url.netloc}"] if KANDEV_URL else []
# Cookies ignore the port, so the default names would clash with any other Django site on this machine.
SESSION_COOKIE_NAME = "kandev_session"
CSRF_COOKIE_NAME = "kandev_csrf"
if _public_url.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^health$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
# Pages display untrusted agent output. Only the admin and the API docs, which need inline scripts, are exempt.
SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF],
    "img-src": [CSP.SELF],
    "connect-src": [CSP.SELF],
    "form-action": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 2**20
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000

INSTALLED_APPS = [
    "unfold.apps.BasicAppConfig",
    "kandev.auth.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "kandev",
    "mcp_gateway",
    "tasks",  # Before django_q, so that `manage.py shell` imports our Task.
    "workflows",
    "django_q",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "workflows.admin.middleware.InvalidAdminParameterMiddleware",
    "kandev.idempotency.IdempotencyMiddleware",
]
ROOT_URLCONF = "kandev.urls"
AUTHENTICATION_BACKENDS = ["kandev.auth.backends.RoleBackend", "django.contrib.auth.backends.ModelBackend"]
LOGIN_URL = "/login"
LOGIN_REDIRECT_URL = "/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [
            PACKAGE_DIR / "templates" if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent / "templates"
        ],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "tasks.board.context_processors.get_sidebar_context",
            ]
        },
    }
]
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
USE_I18N = False
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
CACHES = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 50_000}}}
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

DATABASES = {"default": database.build_database_settings(env.str("DATABASE_URL", ""), DATA_DIR)}
KANDEV_DIRECT_DATABASE_URL = env.str("KANDEV_DIRECT_DATABASE_URL", "")
KANDEV_UPGRADE_BACKUP = env.bool("KANDEV_UPGRADE_BACKUP", True)

Q_CLUSTER = {
    "name": "kandev",
    "orm": "default",
    "broker_class": "tasks.job_queue.broker.Broker",
    "workers": 2,
    "timeout": 9,
    "retry": 10,
    "poll": 1,
    "bulk": 20,
    "save_limit": -1,
    # A failed job is not retried: the reconciler derives the pending work again, a bounded number of times.
    "ack_failures": True,
    "scheduler": False,
    "log_level": "WARNING",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "kandev.core.log_formatter.EscapingFormatter",
            "format": "{asctime} {levelname} {name} {message}",
            "style": "{",
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django.request": {"level": "ERROR"},
        **{app: {"level": env.str("KANDEV_LOG_LEVEL", "INFO")} for app in ("kandev", "mcp_gateway", "tasks")},
    },
}
