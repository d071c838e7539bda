"""A listener's certificate, key and client authority. Each handshake looks whether their files were renewed."""

import logging
import ssl
from typing import NamedTuple

from outrider_access.listeners import ListenError
from outrider_access.settings import TlsSettings

log = logging.getLogger("outrider.access")


class Pems(NamedTuple):
    chain: bytes
    key: bytes
    client_ca: bytes | None


class Certificates:
    def __init__(self, settings: TlsSettings, flag: str) -> None:
        self._settings = settings
        self._flag = flag
        self._problem = ""
        self.pems = self._read()
        self.context = self._new_context()

    def renew(self) -> None:
        """Files that do not fit, such as a new certificate whose key is still to come, leave the old ones in force."""
        try:
            if (found := self._read()) != self.pems:
                context = self._new_context()
                if found == self._read():  # and so these are what the context has checked
                    self.pems, self.context = found, context
                    log.info("%s uses the renewed certificate", self._flag)
            self._problem = ""
        except ListenError as error:
            if self._problem != str(error):
                log.error("%s keeps its old certificate: %s", self._flag, error)
            self._problem = str(error)

    def _read(self) -> Pems:
        tls = self._settings
        try:
            client_ca = tls.client_ca_file.read_bytes() if tls.client_ca_file else None
            return Pems(tls.cert_file.read_bytes(), tls.key_file.read_bytes(), client_ca)
        except OSError as error:
            raise ListenError(f"tls: cannot read {error.filename}: {error.strerror}") from None

    def _new_context(self) -> ssl.SSLContext:
        tls, context = self._settings, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would let a client in whose authority has since been removed.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        try:
            # Without a password of its own, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
            if tls.client_ca_file:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(tls.client_ca_file)
        except OSError as error:
            raise ListenError(
                f"tls: expected PEM files, with the unencrypted key of that certificate: {error}"
            ) from None
        return context
