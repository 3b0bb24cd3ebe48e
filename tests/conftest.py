import contextlib
import io
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

# Two test workers share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# An inherited time-out of over 24 days would overflow when the Hub's client connects to the mock.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"

import pandas as pd
import pytest
from mock_hub import MockHub
from omegaconf import OmegaConf
from support import TINY, write_corpus

from rotelab.cli import main as cli
from rotelab.report import drawing, painter, style
from rotelab.storage.cache import Cache, read_json


@dataclass
class Finished:
    out: Path
    code: int
    stdout: str
    stderr: str

    def table(self, name):
        return pd.read_parquet(self.out / f"{name}.parquet")

    @property
    def summary(self):
        return read_json(self.out / "summary.json")

    @property
    def metrics(self):
        return self.summary["metrics"]

    @property
    def sentences(self):
        return " ".join([*self.summary["findings"], *self.summary["notes"]])


class Lab:
    """Types commands, each into a new folder and all on one cache."""

    def __init__(self, folder):
        self.folder, self.cache, self.runs = folder, folder / "cache", 0

    def line(self, command, *arguments):
        self.runs += 1
        out = self.folder / f"out{self.runs}"
        given = {str(argument).partition("=")[0] for argument in arguments}
        defaults = {"out": out, "cache": self.cache, "tracker": "none"}
        line = [command, *(f"{key}={value}" for key, value in defaults.items() if key not in given), *arguments]
        return Path(next(str(word)[4:] for word in line if str(word).startswith("out="))), list(map(str, line))

    def attempt(self, *arguments):
        """In this process, which saves importing torch again."""

        out, line = self.line(*arguments)
        stdout, stderr, code = io.StringIO(), io.StringIO(), 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["rotelab", *line])
            with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                try:
                    cli.main()
                except SystemExit as stop:
                    code = 1 if isinstance(stop.code, str) else stop.code or 0
                    stderr.write(stop.code if isinstance(stop.code, str) else "")
        return Finished(out, code, stdout.getvalue(), stderr.getvalue())

    def run(self, *arguments):
        finished = self.attempt(*arguments)
        assert finished.code == 0, finished.stderr
        return finished

    def settings_of(self, command, *arguments):
        """The checked settings of each job of a line. No job is run."""
        jobs = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("rotelab.cli.job._run", lambda config, *_: jobs.append(OmegaConf.to_object(config)))
            self.run(command, *arguments, "hydra/launcher=basic", "then_compare=false")
        return jobs

    def refusal(self, *arguments):
        finished = self.attempt(*arguments)
        assert finished.code == 1
        assert len(finished.stderr.strip().splitlines()) == 1, finished.stderr
        assert not (finished.out / "profile.parquet").exists()
        return finished.stderr

    def start(self, *arguments, env=(), python=()):
        out, line = self.line(*arguments)
        process = subprocess.Popen(
            [sys.executable, *(python or ["-m", "rotelab"]), *line],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **dict(env)},
            cwd=self.folder,
        )
        process.out = out
        return process

    def shell(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=300)
        return Finished(process.out, process.returncode, stdout, stderr)


@pytest.fixture(scope="session", autouse=True)
def draw_each_kind_of_figure_once():
    """Drawing is most of a tiny job's time, so figures with the same labels share the first one's picture."""
    pictures, images_of = {}, drawing.images_of

    def shared(figure, endings):
        figure = figure.figure() if isinstance(figure, style.Drawing) else figure
        kind = *endings, *((axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes)
        if kind not in pictures:
            pictures[kind] = images_of(figure, endings)
        return pictures[kind]

    shared.real = images_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "images_of", shared)
        patch.setattr(painter, "can_fork", lambda: False)  # A child's pictures would not be shared.
        yield


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A lab whose cache keeps one shrunken toy run, and the settings of that run."""
    lab = Lab(tmp_path_factory.mktemp("toy"))
    lab.settings = ["corpus=files", f"corpus.path={write_corpus(lab.folder / 'texts')}", *TINY]
    return lab


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from huggingface_hub import constants

    with MockHub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        before = set(threading.enumerate())
        yield server
        # No request may outlive the patches, or it would go to the real Hub.
        for thread in set(threading.enumerate()) - before:
            if "(worker)" in thread.name or "(run)" in thread.name:
                thread.join()


@pytest.fixture(scope="session")
def pretrained():
    """Loads a public model, or skips where the Hub cannot be reached."""
    import transformers

    def load(name, kind="AutoModelForCausalLM", **options):
        try:
            return getattr(transformers, kind).from_pretrained(name, **options)
        except OSError:
            pytest.skip(f"{name} cannot be downloaded")

    return load
