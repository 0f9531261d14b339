SUPPORTED: tuple[str, ...]
ACTIVE: str
