import secrets

ROLES = ("viewer", "worker", "supervisor")


def new_token():
    return secrets.token_hex(16)


def metadata(token):
    return [("authorization", f"Bearer {token}")] if token else []
