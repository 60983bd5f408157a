"""Files past each limit, with what their refusal says."""

import gzip
import random
import zlib

import h5py
import lmdb
import pyarrow as pa
import pyarrow.parquet as pq


def text(content):
    return lambda path: path.write_text(content)


def packed(start, repeated, megabytes=100, noise=0):
    """With `noise`, it expands too little for that limit, and meets the next."""

    def make(path):
        salt = " ".join(map(str, random.Random(0).choices(range(10**6), k=noise))).replace(" ", ",")
        member = gzip.compress((repeated * (10**6 // len(repeated))).encode())
        path.write_bytes(gzip.compress((start + salt + "," * bool(noise)).encode()) + member * megabytes)

    return make


def parquet(path):
    pq.write_table(pa.table({"positions": pa.ListArray.from_arrays([0, 10**7], pa.repeat(0.0, 10**7))}), path)


def vaspout(path):
    with h5py.File(path, "w") as file:
        file.create_group("intermediate/ion_dynamics")
        file.create_dataset("input/incar/MAGMOM", (10**10,), float, chunks=(1000,))


def aselmdb(path):
    with lmdb.open(str(path), subdir=False) as store, store.begin(write=True) as rows:
        rows.put(b"1", zlib.compress(b'{"numbers": [' + b"[]," * 10**7))


FILES = {
    "nested.json": (text("[" * 100_000 + "]" * 100_000), "nested"),
    "nested-objects.json": (text('{"a":' * 50_000 + "1" + "}" * 50_000), "not JSON|nested"),
    "array.json.gz": (packed("[[", "0,"), "limit"),
    "lists.json.gz": (packed("[[", "[],", noise=200_000), "limit"),
    "line.jsonl.gz": (packed('{"a":[', "{},", 50, noise=200_000), "limit"),
    "blank.xyz.gz": (packed("", "\n"), "limit|expands"),
    "keys.xyz": (text("1\n" + "".join(f"k{k}=1 " for k in range(5000)) + "\nH 0 0 0\n"), "limit"),
    "columns.xyz": (text("1\nProperties=species:S:1:pos:R:999999999\nH 0 0 0\n"), "limit"),
    "cells.csv": (text("cif,target\n" + "," * 4_000_000), "limit"),
    "broken.xyz.zst": (lambda path: path.write_bytes(b"\x28\xb5\x2f\xfd" + b"nonsense" * 9), "Mend the file"),
    "OUTCAR": (text(" POTCAR: PAW_PBE Si\n" * 60 + " ions per type = " + " 9999" * 30 + "\n"), "limit"),
    "vasprun.xml": (text("<modeling>" + "<a>" * 100_000), "nested"),
    "POSCAR": (text("a\n1\n9 0 0\n0 9 0\n0 0 9\nH\n999999999\nDirect\n"), "limit"),
    "big.cfg": (text("BEGIN_CFG\n Size\n 999999999\n"), "limit"),
    "big.dump": (text("ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n999999999\n"), "limit"),
    "big.parquet": (parquet, "limit"),
    "vaspout.h5": (vaspout, "limit"),
    "big.aselmdb": (aselmdb, "limit"),
    "nested.toml": (text("a = " + "[" * 100_000), "nested"),
    "dotted.toml": (text("a" + ".a" * 100_000 + " = 1"), "nested"),
    "big.toml": (text("#" * 2_000_000), "limit"),
}
