"""`python -m benchmarks.scale FOLDER JOB PLACE [FILES]` measures a large job's time, memory and passes, on Linux.

JOB is kmeans or itemsets. PLACE is a memory_limit such as 500MB, or `cluster` for two worker processes on this
machine. FOLDER keeps the Parquet files, which the first run writes, and FILES says how many of the ten to
use. Equal checksums mean equal answers.
"""

import pickle
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import duckdb
import psutil

import duckmine
from benchmarks.measuring import peak_megabytes
from duckmine.engine.disk_parts import DiskParts
from duckmine.engine.remote.dask_parts import DaskParts

FILES = 10
FEATURES = [f"x{column}" for column in range(8)]
BLOBS = ", ".join(
    f"hash(id % 16, {index}) % 1000 / 100 + (hash(id, {index}) % 4096 + hash(id, {index}, 1) % 4096) / 2048 AS {name}"
    for index, name in enumerate(FEATURES)
)
# Rows, a query for those numbered `id`, and the call. A basket has a line in each file.
JOBS = {
    "kmeans": (
        30_000_000,
        f"SELECT id, {BLOBS} FROM numbers",
        f"SELECT id, cluster, centroid_distance FROM kmeans($files, {FEATURES}, 16)",
    ),
    "itemsets": (
        90_000_000,
        "SELECT (id % 9000000)::INTEGER AS basket, (1000 ^ (hash(id) / 2 ^ 64))::INTEGER AS item FROM numbers",
        "FROM itemsets($files, 'item', 'basket', 0.002)",
    ),
}


def write_files(folder, rows, query):
    folder.mkdir(parents=True)
    for file in range(FILES):
        numbers = f"SELECT range AS id FROM range({rows * file // FILES}, {rows * (file + 1) // FILES})"
        duckdb.sql(f"WITH numbers AS ({numbers}) {query}").write_parquet(str(folder / f"{file}.parquet"))


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def record_passes(kind, passes):
    """Note each pass's seconds and parts, the pickled bytes to and from a part, and all bytes between processes."""
    original = kind.map

    def recorded(parts, step, *arguments):
        start, before = time.perf_counter(), loopback_bytes()
        results = original(parts, step, *arguments)
        seconds, sent = time.perf_counter() - start, loopback_bytes() - before
        line = f"{seconds:.3f} s, {len(results)} parts"
        if kind is DaskParts:
            out, back = (len(pickle.dumps(value)) for value in ((step, arguments), results[0]))
            line += f", {out:,} bytes to a part and {back:,} back, {sent:,} on the network"
        passes.append(f"  {step.__name__}: {line}")
        return results

    kind.map = recorded


def connection(place, stack):
    if place != "cluster":
        return duckmine.connect(config={"memory_limit": place})
    from distributed import Client, LocalCluster

    options = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    workers = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options)
    return duckmine.connect(cluster=stack.enter_context(Client(stack.enter_context(workers))))


def main(folder, job, place, files=FILES):
    (rows, query, call), folder = JOBS[job], Path(folder, job).absolute()
    if not folder.exists():
        write_files(folder, rows, query)
        write_files(folder / "small", rows // 300, query)
        sys.exit("The files are written. Run again to measure, so that the peak memory is the job's own.")
    sql, passes = f"SELECT count(*), sum(hash(answer)) % 1000000007 FROM ({call}) answer", []
    with ExitStack() as stack, connection(place, stack) as con:
        con.execute("SET enable_progress_bar = false")
        con.execute(sql, {"files": f"{folder}/small/*.parquet"}).fetchall()  # loads the kernels
        record_passes(DaskParts if place == "cluster" else DiskParts, passes)
        start, before = time.perf_counter(), loopback_bytes()
        [(count, checksum)] = con.execute(sql, {"files": f"{folder}/[0-{int(files) - 1}].parquet"}).fetchall()
        seconds, sent = time.perf_counter() - start, loopback_bytes() - before
    print(f"{job} at {place}: {seconds:.1f} s, peak {peak_megabytes():,.0f} MB, {sent / 1e6:,.0f} MB on the network")
    print(f"{count:,} rows, checksum {checksum}", *passes, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
