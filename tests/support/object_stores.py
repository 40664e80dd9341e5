"""An S3-compatible server and an SFTP server, in this process and on loopback."""

import json
import os
import socket
import threading
from contextlib import suppress
from urllib.parse import quote_plus

import boto3
import paramiko
import pytest
from moto.server import ThreadedMotoServer

HOST = "127.0.0.1"
# With these, no AWS library looks for credentials anywhere else.
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": HOST,
    "no_proxy": HOST,
}


def notification(bucket, key, event="s3:ObjectCreated:Put"):
    place = {"bucket": {"name": bucket}, "object": {"key": quote_plus(key)}}
    return json.dumps({"Records": [{"eventName": event, "s3": place}]}).encode()


class S3Server:
    """Use it with AWS_ENVIRONMENT set."""

    def __enter__(self):
        self._server = ThreadedMotoServer(HOST, port=0, verbose=False)
        self._server.start()
        endpoint = f"http://{HOST}:{self._server.get_host_and_port()[1]}"
        self.options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}
        self.client = boto3.client("s3", endpoint_url=endpoint)
        return self

    def __exit__(self, *_):
        self.client.close()
        self._server.stop()

    def put(self, bucket, key, text="1"):
        self.client.put_object(Bucket=bucket, Key=key, Body=text.encode())


class SftpServer:
    """Lists the folder `root` to whoever has the password."""

    PASSWORD = "open-sesame"

    def __init__(self, root):
        self.root = root
        self.keys = [paramiko.ECDSAKey.generate()]
        self.logins = []  # every password that it was sent
        self._transports = []
        self._socket = socket.create_server((HOST, 0))
        port = self._socket.getsockname()[1]
        self.url = f"sftp://vendor@{HOST}:{port}"
        self.name = f"[{HOST}]:{port}"  # as known_hosts has it
        self.login = {"password": self.PASSWORD, "allow_agent": False, "look_for_keys": False}
        self.options = self.login | {"host_key": self.keys[0].fingerprint}

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._socket.close()
        self.drop_connections()

    def drop_connections(self):
        for transport in list(self._transports):
            transport.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._socket.accept()[0])
                self._transports.append(transport)
                for key in self.keys:
                    transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _Listings, self.root)
                transport.start_server(threading.Event(), _Login(self.logins))


class _Login(paramiko.ServerInterface):
    def __init__(self, logins):
        self._logins = logins

    def check_auth_password(self, username, password):
        self._logins.append(password)
        is_right = (username, password) == ("vendor", SftpServer.PASSWORD)
        return paramiko.AUTH_SUCCESSFUL if is_right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel_id):
        return paramiko.OPEN_SUCCEEDED


class _Listings(paramiko.SFTPServerInterface):
    def __init__(self, server, root):
        super().__init__(server)
        self._root = root

    def list_folder(self, path):
        try:
            files = (self._root / path.lstrip("/")).iterdir()
            describe = paramiko.SFTPAttributes.from_stat
            return [describe(each.lstat(), os.fsencode(each.name)) for each in files]
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)

    def stat(self, path):
        try:
            return paramiko.SFTPAttributes.from_stat((self._root / path.lstrip("/")).stat())
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)


@pytest.fixture(scope="module")
def s3_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in AWS_ENVIRONMENT.items():
            patch.setenv(name, value)
        with S3Server() as server:
            yield server
