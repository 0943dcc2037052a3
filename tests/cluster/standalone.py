"""A standalone Spark cluster and a SeaweedFS S3 server, as separate processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pyspark
import pytest
import s3fs

from tests.cluster.network import LOOPBACK

BUCKET = "s3://bucket"
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djdk.net.hosts.file=/etc/hosts"
_KEYS = {"accessKey": "tester", "secretKey": "s3cret-of-the-tests"}
_HIDING = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
"""Runs a command for which the folder that is named next is empty."""
_RESTARTING = ["sh", "-c", 'while "$@"; [ $? = 137 ]; do :; done', "sh"]
"""Runs a command again whenever it is killed, as a cluster would replace a lost machine."""


@dataclass(frozen=True)
class Standalone:
    master: str
    isolated: bool
    """Whether the workers cannot see the hidden folder. That needs mount namespaces."""


def _free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def _running(command, log, **options):
    """Run a command, and afterwards kill it and every process that it started."""
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for one in [process, *psutil.Process(process.pid).children(recursive=True)]:
                    with suppress(ProcessLookupError):
                        os.kill(one.pid, signal.SIGKILL)


def _wait_for(address, process, log):
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(address):
            return
        time.sleep(0.2)
    pytest.fail(log.read_text())


@contextmanager
def serving_s3(host=LOOPBACK):
    """Yield the file system of an empty `BUCKET`, with the AWS variables set for it."""
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS is not installed; .ci/run installs it")
    names = [
        f"{n}.port{grpc}" for n in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
    ]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    with TemporaryDirectory(prefix="s3-") as name, pytest.MonkeyPatch.context() as patch:
        folder, log = Path(name), Path(name, "log")
        user = {"name": "tester", "credentials": [_KEYS], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))
        command = [weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={name}"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=users.json"]
        command += [f"-s3.ip.bind={host}", "-master.volumeSizeLimitMB=1000", "-volume.max=30"]
        command += [f"-{n}.localSocket={name}/{n}.sock" for n in ("s3", "filer")]
        for variable, value in {
            "AWS_ENDPOINT_URL": f"http://{host}:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": _KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _KEYS["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "LISTING2VEC_CACHE": str(folder / "cache"),
        }.items():
            patch.setenv(variable, value)
        with _running(
            [*command, *(f"-{n}={p}" for n, p in ports.items())], log, cwd=name
        ) as server:
            _wait_for((host, ports["s3.port"]), server, log)
            s3fs.S3FileSystem.clear_instance_cache()
            try:
                files = s3fs.S3FileSystem(use_listings_cache=False)
                files.mkdir(BUCKET)
                yield files
            finally:
                s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def standalone_cluster(network, hidden, workers):
    """Yield a cluster of workers with one core each, to which `hidden` is empty if possible.

    Each worker is on a machine of its own in `network`.
    """
    launcher = str(Path(pyspark.__file__).with_name("bin") / "spark-class")
    hiding = [*_HIDING, str(hidden)]
    isolated = bool(shutil.which("unshare")) and not subprocess.run([*hiding, "true"]).returncode
    [port] = _free_ports(1)
    master = f"spark://{network.address}:{port}"
    with TemporaryDirectory(prefix="spark-") as name, ExitStack() as stack:

        def start(role, host, words, prefix=()):
            (folder := Path(name, role)).mkdir()
            variables = {
                "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JVM} -Dspark.master.rest.enabled=false",
                "SPARK_LOCAL_IP": host,
                "SPARK_LOCAL_DIRS": str(folder),
                "SPARK_WORKER_DIR": str(folder),
                "LISTING2VEC_CACHE": str(folder / "cache"),
                "PYSPARK_PYTHON": sys.executable,
            }
            command = [*prefix, launcher, words[0], "--host", host, "--webui-port", "0", *words[1:]]
            process = _running(command, folder / "log", cwd=folder, env=os.environ | variables)
            return stack.enter_context(process), folder / "log"

        words = ["org.apache.spark.deploy.master.Master", "-p", str(port)]
        _wait_for((network.address, port), *start("master", network.address, words))
        for n in range(workers):
            words = ["org.apache.spark.deploy.worker.Worker", "-c", "1", "-m", "1g", master]
            host, inside = network.new_machine()
            start(
                f"worker-{n}", host, words, [*inside, *(hiding if isolated else ()), *_RESTARTING]
            )
        yield Standalone(master, isolated)
