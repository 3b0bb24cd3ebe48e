"""Editing a plug-in changes its cache key, and nothing else does."""

import importlib
import os
import subprocess
import sys

import pytest

from rotelab.plugins import code_digest

# Each defines `f`, with {} where it is edited.
PLUG_INS = [
    "def f(p, t): return p + {}",
    "f = lambda p, t: [x * {} for x in p]",
    "def f(p, t, k={}): return k",
    "def f(p, t, *, k={}): return k",
    "K = {}\ndef f(p, t): return K",
    "K = {}\ndef f(p, t): return globals()['K']",
    "K = dict(a=[set(['x', 'y', ({}, 'z')])])\ndef f(p, t): return K",
    "def g(n): return g(n - 1) if n else {}\ndef f(p, t): return g(3)",
    "def make(k):\n  return lambda p, t: k\nf = make({})",
    "import functools\nf = functools.partial(lambda p, t, k: k, k={})",
    "import functools\n@functools.cache\ndef g(): return {}\ndef f(p, t): return g()",
    "import contextlib\n@contextlib.contextmanager\ndef g(): yield {}\ndef f(p, t): return g()",
    "class C:\n  def __init__(s, k): s.k = k\n  def __call__(s, p, t): return s.k\nf = C({})",
    "class B:\n  @property\n  def k(s): return {}\nclass C(B):\n  def m(s, p, t): return s.k\nf = C().m",
    "class C:\n  @staticmethod\n  def k(): return {}\ndef f(p, t): return C.k()",
    "import functools\nclass C:\n  @functools.cached_property\n  def k(s): return {}\ndef f(p, t): return C().k",
    "from dataclasses import *\n@dataclass(slots=True)\nclass C:\n  k: int\n  def __call__(s): return s.k\nf = C({})",
    "import re, threading\nR, L = re.compile('{}'), threading.Lock()\ndef f(p, t): return R, L",
    "import numpy as np\nW = np.zeros(5000)\nW[2500] = {}\ndef f(p, t): return np.sum(W)",
    "def f(p, t): return f.k\nf.k = {}",
    "K = frozendict(a={})\ndef f(p, t): return K",
    "def f(p, t): return p[:{}]",
    "import pandas as pd\nT = pd.DataFrame(dict(a=['x'], b=[{}]))\ndef f(p, t): return T",
]
WITH_TORCH = [
    "import torch\n@torch.no_grad()\ndef f(p, t): return {}",
    "import torch\nL = torch.nn.Linear(2, 2, bias=False).bfloat16()\nL.weight.data.fill_({})\ndef f(p, t): return L(p)",
]


def defined(source):
    exec(source, scope := {})
    return scope["f"]


@pytest.mark.parametrize("source", PLUG_INS + WITH_TORCH)
def test_an_edit_changes_the_digest_and_a_comment_does_not(source):
    first, again, edited = (
        code_digest(defined(text)) for text in (source.format(1), "# A\n" + source.format(1), source.format(2))
    )
    assert first == again != edited


def test_digests_are_the_same_in_another_process_which_imports_no_torch():
    sources = [source.format(1) for source in (*PLUG_INS, "def f(p, t):\n  import torch\n  return {}")]
    program = (
        "import sys\nfrom rotelab.plugins import code_digest\n"
        f"for source in {sources!r}:\n  exec(source, scope := dict())\n  print(code_digest(scope['f']))\n"
        "assert 'torch' not in sys.modules"
    )
    other = subprocess.check_output(
        [sys.executable, "-c", program], text=True, env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert other.split() == [code_digest(defined(source)) for source in sources]


@pytest.mark.parametrize(
    "source",
    [
        "from mine.helpers import g as f",
        "import mine.helpers\ndef f(p, t): return mine.helpers.g()",
        "from mine.helpers import g\ndef f(p, t): return g()",
        "def f(p, t):\n  from mine.helpers import g\n  return g()",
        "def f(p, t):\n  from mine import helpers\n  return helpers.g()",
        "lazy from mine.helpers import g\ndef f(p, t): return g()",
        "lazy from mine import helpers\ndef f(p, t): return helpers.g()",
        "lazy import mine.helpers\ndef f(p, t): return mine.helpers.g()",
    ],
)
def test_the_users_other_modules_count(tmp_path, monkeypatch, source):
    tmp_path = tmp_path / ("site-packages" if "as f" in source else "project")
    tmp_path.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine").mkdir()
    digests = []
    for constant in (1, 1, 2):
        (tmp_path / "mine" / "helpers.py").write_text(f"K = {constant}\ndef g(p=0, t=0): return K")
        importlib.invalidate_caches()
        digests.append(code_digest(function := defined(source)))
        assert function(0, 0) == constant and code_digest(function) == digests[-1]
        del sys.modules["mine"], sys.modules["mine.helpers"]
    assert digests[0] == digests[1] != digests[2]
