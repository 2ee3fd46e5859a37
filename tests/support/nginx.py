"""A real nginx with deploy/nginx.conf, in front of two replicas on this machine."""

import contextlib
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.serving import Server, free_port

SITE = (Path(__file__).parents[2] / "deploy/nginx.conf").read_text()
_TEMPORARY = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]


@contextlib.contextmanager
def nginx(first, second, site=SITE):
    """Give the proxy's base URL, for the replicas at these two."""
    port = free_port()
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    for name, replica in [("replica-1:8000", first), ("replica-2:8000", second)]:
        site = site.replace(name, replica.removeprefix("http://"))
    paths = "".join(f"{use}_temp_path {use};" for use in _TEMPORARY)
    proxy = Server(f"http://127.0.0.1:{port}")
    with tempfile.TemporaryDirectory() as folder:
        config, proxy.log_path = Path(folder, "nginx.conf"), Path(folder, "error.log")
        config.write_text(
            f"daemon off; pid pid; error_log error.log; events {{}} http {{ {paths}\n{site} }}"
        )
        Path(folder).chmod(0o755)
        command = ["nginx", "-p", folder, "-c", config, "-e", proxy.log_path]
        with subprocess.Popen(command) as proxy.process:
            try:
                while proxy.process.poll() is None and not _is_listening(port):
                    time.sleep(0.02)
                yield proxy
            finally:
                proxy.process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
