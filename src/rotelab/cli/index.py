"""`rotelab index`"""

from rotelab.cli.indexes import indexable, renderer
from rotelab.cli.job import Job
from rotelab.indexing.passages import most_repeated
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.result import Exhibit, Result
from rotelab.settings.commands import IndexConfig

SHOWN_TOKENS = 120


def run(config: IndexConfig, job: Job) -> Result:
    corpus, folder = indexable(config.corpus, job.cache), job.scratch / "index"
    corpus.write(folder, config.shard_tokens)
    index = SuffixIndex.load(folder)
    results = Result(
        findings=[f"{index.tokens:,} tokens in {len(index.ends):,} documents are indexed in {job.folder / 'index'}."],
        metrics={"tokens": index.tokens, "documents": len(index.ends), "shards": len(index.shards)},
        provenance={"corpus": corpus.digest},
        files={"index": folder.rename},
    )
    if not config.most:
        return results
    repeats, show = most_repeated(index, config.length, config.most), renderer(corpus.tokenizer)
    shown = repeats.drop(columns="ids").assign(text=[show(ids[:SHOWN_TOKENS]) for ids in repeats["ids"]])
    caption = f"Passages of {config.length} tokens or more, cut to {SHOWN_TOKENS}. Overlapping occurrences all count."
    times = f"occurs {repeats['count'].iloc[0]:,} times" if len(repeats) else "occurs once, or there is none"
    return results + Result(
        findings=[f"The most repeated passage of {config.length} tokens {times}."],
        exhibits=[Exhibit("repeats", "Most repeated passages", caption, table=shown, quotes=True)],
        tables={"repeats": repeats.assign(text=[show(ids) for ids in repeats["ids"]])},
        quoting=["repeats", "report"],
    )
