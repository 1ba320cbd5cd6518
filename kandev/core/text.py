from kandev.core.masking import mask_secrets


def sanitize_text(text: str) -> str:
    """Replace lone surrogates and NUL, which a database may reject, in the output of an agent or a command."""
    return text.encode(errors="replace").decode().replace("\x00", "\ufffd")


def sanitize_output(text: str) -> str:
    """Prepare a process's output for storage. Call it before truncating, which could cut a secret in two."""
    return mask_secrets(sanitize_text(text))


def truncate_text(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_timeout(seconds: float) -> str:
    """In minutes if that is exact, else in seconds."""
    return f"{seconds:g} seconds" if seconds % 60 else format_count(int(seconds // 60), "minute")
