"""A server's certificate and key, in the forms that its two transports take."""

import ssl
from typing import Any, NamedTuple

from tfc._serving.counts import nameless_file


class Tls(NamedTuple):
    """The contents of PEM files. With `client_ca`, a client needs a certificate from it."""

    certificate: bytes
    key: bytes
    client_ca: bytes | None

    def __repr__(self) -> str:
        return "Tls(...)"

    def context(self, names: tuple[str, str, str] = ("certificate", "key", "CA")) -> ssl.SSLContext:
        """Return a context for HTTP, or raise a ValueError that calls the parts by `names`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.certificate, names[0])
        with nameless_file() as certificate, nameless_file() as key:  # OpenSSL reads only files.
            for file, data in ((certificate, self.certificate), (key, self.key)):
                file.write(data)
                file.seek(0)
            try:
                # With no password given, it would ask the terminal for one.
                paths = f"/dev/fd/{certificate.fileno()}", f"/dev/fd/{key.fileno()}"
                context.load_cert_chain(*paths, password="")
            except ssl.SSLError as error:
                raise ValueError(
                    f"{names[1]} is not the unencrypted PEM key of {names[0]}: {error.strerror}"
                ) from None
        if self.client_ca is not None:
            _trust(context, self.client_ca, names[2])
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def credentials(self) -> Any:
        """Return the same for gRPC."""
        import grpc

        pairs, verifies = [(self.key, self.certificate)], self.client_ca is not None
        return grpc.ssl_server_credentials(pairs, self.client_ca, require_client_auth=verifies)


def _trust(context: ssl.SSLContext, pem: bytes, name: str) -> None:
    try:
        # Only the comments between certificates can be other than ASCII.
        context.load_verify_locations(cadata=pem.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise ValueError(f"{name} holds no PEM certificate") from None
