"""Stores that can really fail: a small disk of our own, and an S3 server of our own."""

import errno
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from botocore.exceptions import BotoCoreError, ClientError

from tests.drive import wait_for
from tests.rehearsal import s3
from tests.rehearsal.programs import run

_PAGE = 4096


class Disk:
    def __init__(self, folder):
        self._folder = folder
        self.root = str(folder)

    @contextmanager
    def mounted(self):
        self._folder.mkdir()
        run("mount", "--types", "tmpfs", "--options", "size=128m", "tmpfs", self._folder)
        try:
            yield self
        finally:
            run("umount", "--lazy", self._folder)

    @contextmanager
    def full(self, pages_left):
        ballast = self._folder / "ballast"
        with ballast.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(256 * _PAGE))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            file.truncate(file.tell() - pages_left * _PAGE)
        try:
            yield
        finally:
            ballast.unlink()

    @contextmanager
    def read_only(self):
        remount = ["mount", "--options", "remount,ro", self._folder]
        # The kernel refuses while a file is open for writing.
        wait_for(lambda: subprocess.run(remount, capture_output=True).returncode == 0, 60)
        try:
            yield
        finally:
            run("mount", "--options", "remount,rw", self._folder)


class Server(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._bucket = self.enter_context(s3.serve(folder))
        os.environ.update(self._bucket.env)
        self.root = self._bucket.uri
        self._process = next(
            child for child in psutil.Process().children() if Path(child.cwd()) == folder.resolve()
        )
        self._words = self._process.cmdline()

    @contextmanager
    def away(self):
        self._process.kill()
        self._process.wait()
        try:
            yield
        finally:
            with (self._folder / "seaweedfs.log").open("a") as log:
                home = {"HOME": str(self._folder)}
                self._process = psutil.Popen(
                    self._words, cwd=self._folder, env=home, stdout=log, stderr=log
                )
            self.callback(self._stop, self._process)
            wait_for(self._stores)

    def _stores(self):
        client, where = self._bucket.client(), {"Bucket": self._bucket.name, "Key": "ready"}
        try:
            client.put_object(**where, Body=bytes(_PAGE))
            return client.get_object(**where)["Body"].read()
        except (BotoCoreError, ClientError):
            return False

    @staticmethod
    def _stop(process):
        if process.is_running():
            process.kill()
            process.wait()
