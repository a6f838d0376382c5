import secrets
import subprocess

from tests.support.process import need_program

ROLES = ("viewer", "worker", "supervisor")


def new_token():
    return secrets.token_hex(16)


def metadata(token):
    return [("authorization", f"Bearer {token}")] if token else []


def certificate(folder, name, host="IP:127.0.0.1"):
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = ("-subj", f"/CN={name}", "-addext", f"subjectAltName={host}")
    command = [need_program("openssl"), *options.split(), *names, "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key
