"""A real S3 server, SeaweedFS, for the tests, the soak and the benchmark."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from pyarrow.fs import S3FileSystem

from broker import docker_answers, free_ports, listens

IMAGE = "chrislusf/seaweedfs:4.18"
KEY, SECRET, REGION, BUCKET = "tester", "a-secret-for-tests", "us-east-1", "urnstream-tests"

_USER = {
    "name": KEY,
    "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
    "actions": ["Admin", "Read", "Write", "List"],
}
_SERVER = ["server", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=64"]


class NoStore(Exception):
    pass


class ObjectStore:
    """`files` is Arrow's client, which shares no code with the product's."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.files = S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )

    def new_prefix(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def write(self, url, data):
        with self.files.open_output_stream(url.removeprefix("s3://"), None) as file:
            file.write(data)

    def read(self, url):
        with self.files.open_input_stream(url.removeprefix("s3://"), None) as file:
            return file.read()


@contextmanager
def any_store():
    """The server at S3_TEST_ENDPOINT, or a container, or the `weed` on the PATH.

    Meanwhile it is all that the AWS variables name, so that no client reaches for a cloud.
    """
    with tempfile.TemporaryDirectory(prefix="weed-") as folder, _endpoint(Path(folder)) as endpoint:
        variables = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"} | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with patch.dict(os.environ, variables, clear=True):
            yield _ready(ObjectStore(endpoint))


@contextmanager
def _endpoint(folder):
    config = folder / "s3.json"
    config.write_text(json.dumps({"identities": [_USER]}))
    if endpoint := os.environ.get("S3_TEST_ENDPOINT"):
        yield endpoint
    elif docker_answers():
        from testcontainers.core.container import DockerContainer

        container = DockerContainer(IMAGE).with_exposed_ports(8333)
        container.with_volume_mapping(config, "/s3.json")
        with container.with_command([*_SERVER, "-s3", "-s3.config=/s3.json"]):
            yield f"http://127.0.0.1:{container.get_exposed_port(8333)}"
    elif shutil.which("weed"):
        with _local_server(folder, config) as port:
            yield f"http://127.0.0.1:{port}"
    else:
        raise NoStore("No S3 server: set S3_TEST_ENDPOINT, start Docker, or install SeaweedFS.")


@contextmanager
def _local_server(folder, config):
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", *_SERVER, f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.config={config}", "-s3.port.iceberg=0"),
        *(f"-{part}.localSocket={folder / part}.sock" for part in ("filer", "s3")),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    log = folder / "weed.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, cwd=folder, process_group=0
        ) as weed,
    ):
        try:
            deadline = time.monotonic() + 90
            while not listens(ports["s3.port"]):
                if weed.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"SeaweedFS did not start: {log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield ports["s3.port"]
        finally:
            weed.kill()


def _ready(store):
    """The port opens before the server has room for objects."""
    deadline = time.monotonic() + 90
    while True:
        try:
            store.files.create_dir(BUCKET)
            store.write(f"s3://{BUCKET}/ready", b"yes")
            return store
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
