"""An authority of the tests' own, with its files named as Kubernetes names them."""

import ssl

import grpc
import trustme


class Authority:
    def __init__(self, directory, *names):
        directory.mkdir(exist_ok=True)
        self.ca = trustme.CA()
        self.ca_file, self.cert_file, self.key_file = (directory / name for name in ("ca.crt", "tls.crt", "tls.key"))
        leaf = self.ca.issue_cert("127.0.0.1", *names)
        self.ca.cert_pem.write_to_path(self.ca_file)
        leaf.cert_chain_pems[0].write_to_path(self.cert_file)
        leaf.private_key_pem.write_to_path(self.key_file)

    def files(self):
        """One certificate serves as a server's and as a client's."""
        return {name: str(getattr(self, name)) for name in ("ca_file", "cert_file", "key_file")}

    def context(self, showing=None):
        context = ssl.create_default_context(cafile=self.ca_file)
        if showing:
            context.load_cert_chain(showing.cert_file, showing.key_file)
        return context

    def channel(self, address, showing=None):
        own = (showing.key_file.read_bytes(), showing.cert_file.read_bytes()) if showing else ()
        credentials = grpc.ssl_channel_credentials(self.ca_file.read_bytes(), *own)
        return grpc.secure_channel(address, credentials, [("grpc.use_local_subchannel_pool", 1)])
