"""`rotelab cache`"""

import shutil
import time
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from rotelab.errors import require_choice
from rotelab.settings.commands import UpkeepConfig
from rotelab.storage.cache import KINDS, Cache


def run(config: UpkeepConfig) -> None:
    asked = config.prune if isinstance(config.prune, list) else [config.prune] * (config.prune is not None)
    for kind in asked:
        require_choice("prune", kind, ("all", *KINDS))
    cache, since = Cache.at(config.cache), time.time() - 86_400 * config.unused_days
    print(f"The cache is in {cache.root}.")
    held = freed = 0
    for kind, purpose in KINDS.items():
        sizes = []
        for entry in cache.entries(kind):
            files = [path.stat() for path in (entry, *entry.rglob("*")) if path.is_file()]
            size = sum(file.st_size for file in files)
            unused = all(max(file.st_atime, file.st_mtime) <= since for file in files)
            if {kind, "all"} & set(asked) and unused and _delete(entry):
                freed += size
            else:
                sizes.append(size)
        held += sum(sizes)
        if sizes:
            print(f"  {kind:<11}{len(sizes):>7,} {decimal(sum(sizes)):>10}  {purpose}")
    print(f"It holds {decimal(held)}." + f" Pruning freed {decimal(freed)}." * bool(asked))


def _delete(entry: Path) -> bool:
    """Spares an entry that a job is making."""
    try:
        with FileLock(entry.with_suffix(".lock"), timeout=0):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    except Timeout:
        return False
    return True
