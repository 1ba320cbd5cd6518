"""The connection test of a code host. It blocks on the network: do not call it inside a transaction."""

from kandev.core.errors import Conflict
from kandev.core.masking import mask_secrets
from kandev.core.text import sanitize_text, truncate_text
from kandev.core.types import MAX_NAME
from tasks.code_host_tokens import get_token
from tasks.integrations.code_hosts import create_code_host
from tasks.integrations.code_hosts.base import CodeHostError
from workflows.models import CodeHost


def verify_connection(code_host: CodeHost) -> str:
    """Return a sentence that names the token's user. Raises `Conflict` with the cause and the remedy."""
    try:
        with create_code_host(code_host.kind, code_host.url, get_token(code_host)) as client:
            login = truncate_text(sanitize_text(client.get_user().login), MAX_NAME)
    except CodeHostError as error:
        raise Conflict(sanitize_text(mask_secrets(str(error)))) from None
    source = "the stored token" if code_host.token else "the sign-in of its command-line client"
    return f'Signed in to {code_host.url} as "{login}", with {source}.'
