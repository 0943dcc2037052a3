"""An S3 server on loopback that can break off or deny chosen requests."""

import socket
import threading
from contextlib import contextmanager
from uuid import uuid4

import pytest
import s3fs
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server


class Bucket:
    def __init__(self):
        self.url = f"s3://bucket-{uuid4().hex}"
        self.requests = []
        self.breaks = lambda method, path: False
        self.denies = lambda method, path: False
        self._moto = DomainDispatcherApplication(create_backend_app)

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        if self.breaks(*request):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0) // 2)
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError
        if self.denies(*request):
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        return self._moto(environ, start_response)

    @property
    def files(self):
        return s3fs.S3FileSystem(use_listings_cache=False)


@contextmanager
def serving_bucket(cache):
    bucket = Bucket()
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_MAX_ATTEMPTS": "1",
            "LISTING2VEC_CACHE": str(cache),
        }.items():
            patch.setenv(name, value)
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        try:
            bucket.files.mkdir(bucket.url)
            yield bucket
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.shutdown()
