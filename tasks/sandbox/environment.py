"""The part of the server's environment that a sandbox inherits."""

import os
from collections.abc import Iterable, Mapping

from tasks.process_environment import MARKER_VARIABLE, build_marker

_PATH_VARIABLES = (
    *("JAVA_HOME", "GOROOT", "PYENV_ROOT", "RUSTUP_HOME", "NVM_DIR", "VOLTA_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE"),
)
_INHERITED_VARIABLES = frozenset((
    *("PATH", "LANG", "LANGUAGE", "TZ", "TERM", "SHELL", "USER", "LOGNAME", "DO_NOT_TRACK", "NO_BROWSER"),
    *("PYENV_VERSION", "RUSTUP_TOOLCHAIN"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"),
    *_PATH_VARIABLES,
))  # fmt: skip


def build_base_environment() -> dict[str, str]:
    names = (name for name in os.environ if name in _INHERITED_VARIABLES or name.startswith("LC_"))
    return {"PATH": os.defpath, **{name: os.environ[name] for name in names}, MARKER_VARIABLE: build_marker()}


def list_variable_paths(environment: Mapping[str, str]) -> Iterable[str]:
    """The toolchains and the certificates that `environment` names."""
    return (path for name in _PATH_VARIABLES if (path := environment.get(name, "")).startswith("/"))


def build_proxy_variables(port: int, home_directory: str, own_variables: Mapping[str, str]) -> dict[str, str]:
    """The sandbox's own loopback is reached directly. Node.js and Java ignore the usual variables unless told.

    Java also ignores HOME.
    """
    variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{port}")
    variables["no_proxy"] = "localhost,127.0.0.1,::1,0.0.0.0"
    java_options = (f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https"))
    return {
        **variables,
        **{name.upper(): value for name, value in variables.items()},
        "NODE_USE_ENV_PROXY": "1",
        "JAVA_TOOL_OPTIONS": " ".join(
            (*java_options, f'-Duser.home="{home_directory}"', own_variables.get("JAVA_TOOL_OPTIONS", ""))
        ).strip(),
    }
