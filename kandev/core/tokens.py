import hashlib
import secrets

USER_TOKEN_PREFIX = "kdu_"
SESSION_TOKEN_PREFIX = "kds_"
INVITATION_TOKEN_PREFIX = "kdi_"


def generate_token(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(32)


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
