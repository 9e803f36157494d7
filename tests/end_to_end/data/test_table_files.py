"""CSV, TSV and JSON as people save them, against Python's csv and json."""

import base64
import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import resource
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness import assert_mentions, plain
from language import language_recipe
from table_files import read_table, table_refusal

HEADER = ["text", "size", "label"]
ROWS: list[list[object]] = [
    ["plain", 1.5, "a"],
    ['a "quoted" word, a comma; and\na second line', -1234.25, "b"],
    ["café", 3, None],
    [" spaced ", 0.125, "a"],
]
MARK = "\ufeff"


def written(rows, **options):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | options).writerows(rows)
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(content):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        info = tarfile.TarInfo("a.csv")
        info.size = len(content)
        archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def zstd_frame(content):
    """One block that is stored as it is."""
    return b"\x28\xb5\x2f\xfd\x00\x50" + (len(content) << 3 | 1).to_bytes(3, "little") + content


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


CSV = written([HEADER, *ROWS])
BYTES = CSV.encode()
GERMAN = [
    [text, f"{size:_}".replace(".", ",").replace("_", "."), label] for text, size, label in ROWS
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SPARSE = [{k: v for k, v in reversed(record.items()) if v is not None} for record in RECORDS]

FORMS = {
    "plain.csv": CSV,
    "marked.csv": MARK + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "unended.csv": CSV.rstrip("\n"),
    "all_quoted.csv": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "german.csv": written([HEADER, *GERMAN], delimiter=";"),
    "german_commas.csv": written([HEADER, *GERMAN]),
    "tabs.tsv": written([HEADER, *ROWS], delimiter="\t"),
    "tabs.csv": written([HEADER, *ROWS], delimiter="\t"),
    "commas.tsv": CSV,
    "bars.txt": written([HEADER, *ROWS], delimiter="|"),
    "hinted.csv": "sep=~\n" + written([HEADER, *ROWS], delimiter="~"),
    "titled.csv": 'Survey, 2024; "final" draft\n"Made by" me\n,,\n\n' + CSV,
    "empty_rows.csv": written([HEADER, [], ROWS[0], [None] * 3, [" "], *ROWS[1:], [None] * 3]),
    "empty_columns.csv": written([[*row, None, None] for row in [HEADER, *ROWS]]),
    "ended_rows.csv": written([HEADER, *([*row, None] for row in ROWS)]),
    "spelled.csv": written([[" TEXT", "Si ze", "label\u00a0"], *ROWS]),
    "indexed.csv": written([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "reindexed.csv": written([["Unnamed: 0", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "joined.csv": written([HEADER, *ROWS[:2]]) + MARK + written([HEADER, *ROWS[2:]]),
    "utf16.txt": written([HEADER, *ROWS], delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf16be.csv": (MARK + CSV).encode("utf-16-be"),
    "utf32.csv": CSV.encode("utf-32"),
    "a.csv.gz": gzip.compress(BYTES[:20]) + gzip.compress(BYTES[20:]),
    "a.csv.xz": lzma.compress(BYTES),
    "a.csv.bz2": bz2.compress(BYTES),
    "a.csv.zst": zstd_frame(BYTES),
    "a.zip": zipped({"données/": "", "données/a.csv": CSV, "__MACOSX/._a.csv": "x"}),
    "lines.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "sparse.jsonl": MARK + "\r\n\r\n".join(json.dumps(record) for record in SPARSE),
    "nan.jsonl": "".join(json.dumps(record).replace("null", "NaN") + "\n" for record in RECORDS),
    "array.json": json.dumps(RECORDS),
    "indented.json.gz": gzip.compress(json.dumps(RECORDS, indent=2, ensure_ascii=False).encode()),
    "json.zip": zipped({"a.json": json.dumps(RECORDS)}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_cells(save, name):
    table = read_table(save(FORMS[name], name), "text", "size", "others", "numbers")
    assert table.rows == ROWS


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_random_cells_as_python_writes_them(save, delimiter, encoding):
    """The file is long enough for cells, characters and line ends to lie across reads."""
    draw = random.Random(delimiter)
    pieces = [*',;\t|"" \\é東😀', "\n", "\r\n", "word"]
    rows = [
        ["x" + "".join(draw.choices(pieces, k=draw.randrange(9))) for _ in "abc"]
        for _ in range(8000)
    ]
    rows += [['"' + "long\r\n" * 20000, '""', "z"]]
    text = written([list("abc"), *rows], delimiter=delimiter, lineterminator="\r\n")
    table = read_table(save(text.encode(encoding)), "a", "others")
    assert table.rows == [[cell.replace("\r\n", "\n") for cell in row] for row in rows]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    assert table.lines == [reader.line_num + 1 for _ in reader][:-1]


@pytest.mark.parametrize("is_array", [False, True])
def test_random_records_as_python_writes_them(save, is_array):
    draw = random.Random(0)
    pieces = [*'{}[]",:\\\n\té😀\U0002d800', "\\u", "word"]
    records = [
        {"a": "x" + "".join(draw.choices(pieces, k=draw.randrange(20))), "b": {"c": ["}"]}}
        for _ in range(6000)
    ]
    text = json.dumps(records) if is_array else "\n".join(map(json.dumps, records))
    table = read_table(save(text, "a.json"), "a")
    assert table.rows == [[record["a"]] for record in records]
    assert table.lines == list(range(1, 6001))


@pytest.mark.parametrize(
    ("name", "columns", "delimiter"),
    [("banking77/train.csv", ["text", "category"], ","), ("goemotions/dev.tsv", "012", "\t")],
)
def test_public_tables(name, columns, delimiter):
    if "LOCKSTEP_TEST_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    path = Path(os.environ["LOCKSTEP_TEST_DATA"], name)
    with path.open(encoding="utf-8") as file:
        rows = [row for row in csv.reader(file, delimiter=delimiter) if row != columns]
    assert read_table(path, *columns).rows == rows


def test_the_quotes_of_a_tsv_file_may_be_text(save):
    rows = [
        ['"Unclosed', "0"],
        ["between", "1"],
        ['closed"', "0"],
        ['"Whole"', "1"],
        ['"A" b', "0"],
    ]
    path = save("".join("\t".join(row) + "\n" for row in [["text", "label"], *rows]), "a.tsv")
    assert read_table(path, "text", "label").rows == rows
    assert_mentions(table_refusal(path, "text", "quoting=csv"), "a.tsv:6:", "data.quoting=none")
    path = save('text\tlabel\n"Whole"\t1\n', "a.tsv")
    assert read_table(path, "text").rows == [["Whole"]]
    assert read_table(path, "text", "quoting=none").rows == [['"Whole"']]


@pytest.mark.parametrize(
    ("content", "words", "columns", "rows"),
    [
        ('a,b\n5" nail,x\n', ["a"], ["a"], [['5" nail']]),
        ('a, b, c\n1, "x, y" , z\n', ["others"], list("abc"), [["1", "x, y", "z"]]),
        ("a,b\nx,y\n", ["1", "0"], ["1", "0"], [["b", "a"], ["y", "x"]]),
        ("Title\na,b\nx,y\n", ["1", "header=present"], ["b"], [["y"]]),
        ("1,0\n1,0\n", ["0", "header=present"], ["0"], [["0"]]),
        ("a,A\nx,y\n", ["A"], ["A"], [["y"]]),
        ("a,b,c\nx,y,z\n", ["b", "2"], ["b", "c"], [["y", "z"]]),
        ("1,5;2,5;x\n3,5;4,5;y\n", ["1"], ["1"], [["2,5"], ["4,5"]]),
        ("a, b;c\nd, e;f\n", ["1", "delimiter=;"], ["1"], [["c"], ["f"]]),
        ("a\nx; y\na\n", ["a"], ["a"], [["x; y"], ["a"]]),
        ("a\nx, y\n", ["a", "delimiter=tab"], ["a"], [["x, y"]]),
        ("a,b\nNaN,None\n ,NA\n", ["others"], ["a", "b"], [[None, "None"], [None, "NA"]]),
        ("a\n€é\n".encode("cp1252"), ["a", "encoding=cp1252"], ["a"], [["€é"]]),
        ("a\n東京\n".encode("shift_jis"), ["a", "encoding=shift_jis"], ["a"], [["東京"]]),
        (MARK + "a\né\n", ["a", "encoding=cp1252"], ["a"], [["é"]]),
        ('{"a":1}\n{"b":true}\n', ["b"], ["b"], [[None], ["true"]]),
        ('{"a":[1,"x\\r\\ny",null],"b":[]}', ["others"], ["a", "b"], [[["1", "x\ny", None], []]]),
    ],
)
def test_particular_tables(save, content, words, columns, rows):
    table = read_table(save(content), *words)
    assert (table.columns, table.rows) == (columns, rows)


def test_an_image_of_hugging_face_in_json(save):
    images = [
        {"bytes": None, "path": "a.png"},
        {"bytes": base64.b64encode(b"\0\xff").decode(), "path": "b"},
    ]
    path = save("".join(json.dumps({"image": image}) + "\n" for image in images), "a.jsonl")
    assert read_table(path, "image").rows == [["a.png"], [{"hex": "00ff"}]]


def test_numbers_are_pythons(save):
    draw = random.Random(0)
    values = [draw.uniform(-1, 1) * 10.0 ** draw.randrange(-30, 30) for _ in range(1000)]
    texts = [format(value, spec) for value in values for spec in ["", ".6f", ".3e", ".15g"]]
    texts += [f"{draw.randrange(10**19)}e-{draw.randrange(29)}" for _ in range(2000)]
    texts += ["9007199254740993", "9007199254740995", "4503599627370496.5", "4503599627370496.501"]
    texts += [f"{draw.randrange(10**9)}.{draw.randrange(10**10):010}" for _ in range(500)]
    texts += ["5.", "-.5", "007", "9" * 19, "9" * 20, "." + "9" * 19]
    path = save("a,b\n" + "".join(f"{text},x\n" for text in texts))
    assert read_table(path, "a", "numbers").rows == [[float(text)] for text in texts]


@pytest.mark.parametrize(
    ("cells", "words", "values"),
    [
        (["1,234", "2.5"], [], [1234, 2.5]),
        (["1,234", "2,5"], [], [1.234, 2.5]),
        (["1.234", "0,125"], [], [1234, 0.125]),
        (["1.234", "1,234,567"], [], [1.234, 1234567]),
        (["1,234", "2,5"], ["decimal=point"], [1234, "2,5"]),
        (["1.234"], ["decimal=comma"], [1234]),
        (
            ["1 234,5", "1\u202f234", "1'234.5", "\u22122", " +.5 "],
            [],
            [1234.5, 1234, 1234.5, -2, 0.5],
        ),
        (["1,2,3", "12 34", "1.2.3", "-", "1e", "0x10", "inf", "1e999", "1_0"], [], None),
    ],
)
def test_decimal_marks(save, cells, words, values):
    path = save("a;b\n" + "".join(f"{cell};x\n" for cell in cells))
    assert read_table(path, "a", "numbers", *words).rows == [[v] for v in values or cells]


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ('a,b\n"x\ny",1\nx,y,1\n', ["a"], ["table.csv:4:", "3 cells", "header has 2", "quotes"]),
        ("a,b\nx,1\nx\n", ["a"], [":3:", "1 cell,"]),
        ("a,b\nx,1\nx, y,\n", ["a"], [":3:", "3 cells"]),
        ("a,b,,\nx, y,1,\n", ["a"], [":2:", "3 cells"]),
        ('a,b\nx,1\n"y,2\nz,3\n', ["a"], [":3:", "not closed", "end of the file"]),
        ('a,b\n"x,1\ny,2\n"z, w",3\n', ["a"], [":2:", "not closed", "line 4"]),
        ('a,b\n"x" y,1\n', ["a"], [":2:", "closing quote", "data.quoting"]),
        ("Title\nlabel;text\nx;1\n", ["lable", "text"], [":2:", '"lable"', 'nearest is "label"']),
        ("a;b\nx;1\n", ["c"], ['no column "c"', '"a" or "b"']),
        ("a,b\nx,1\n", ["2"], ["no column 2", "2 columns"]),
        ("a,b,a\nx,1,2\n", ["a"], ["columns 0 and 2"]),
        ("a,b,a\nx,1,2\n", ["b", "others"], ["columns 0 and 2"]),
        ("a,b\n", ["a", "header=absent"], ["data.header", "number"]),
        ("a, b;c\nd, e;f\n", ["0"], ["','", "';'", "data.delimiter"]),
        ("a,b\n", ["a", "delimiter=ab"], ["data.delimiter", "one"]),
        ("a;b\n1.234;x\n", ["a", "numbers"], ["1.234", "data.decimal"]),
        ('a,b\n"1,234",x\n', ["a", "numbers"], ["1,234", "data.decimal"]),
        ("a;b\n1,234;x\n1.5;x\n1,5;x\n", ["a", "numbers"], ["1,234", "data.decimal"]),
        ("", ["a"], ["table.csv: it is empty"]),
        (b"a,b\n" * 200 + b"caf\xe9,1\n", ["a"], [":201:", "0xE9", "data.encoding"]),
        (b"a\nb\n\x81\n", ["a", "encoding=cp1252"], [":3:", "not cp1252"]),
        ("a\nb\n".encode("utf-16")[:-1], ["a"], [":2:", "not UTF-16"]),
        ("a\n".encode("utf-16-le"), ["a"], ["NUL", "data.encoding=utf-16le"]),
        ("a\n", ["a", "encoding=klingon"], ["data.encoding", "klingon"]),
        (gzip.compress(BYTES)[:-9], ["text"], ["cut off"]),
        (gzip.compress(BYTES)[:-8] + bytes(8), ["text"], ["damaged"]),
        (lzma.compress(BYTES)[:-20], ["text"], ["cannot unpack"]),
        (bz2.compress(BYTES)[:-20], ["text"], ["cannot unpack"]),
        (zstd_frame(BYTES)[:-20], ["text"], ["cannot unpack"]),
        (zipped({"a.csv": CSV})[:-30], ["text"], ["cannot unpack"]),
        (zipped({"a.csv": CSV, "b.csv": CSV}), ["text"], ["2 files"]),
        (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), ["a"], ["Excel", "CSV"]),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", ["a"], ["Excel"]),
        (tarred(BYTES), ["text"], ["tar archive"]),
        ("version https://git-lfs.github.com/spec/v1\n", ["a"], ["git lfs pull"]),
        ('{"a":1}\n{"a":"x\n{"a":2}\n', ["a"], [":2:", "cut off"]),
        ('{"a":1}\n{"a":2\n', ["a"], [":2:", "cut off"]),
        ('[{"a":1},\n{"a":2}', ["a"], [":2:", "cut off"]),
        ('[{"a":1}]\n{"a":2}', ["a"], [":2:", "more follows"]),
        ('{"a":1}\n{"a" 2}\n', ["a"], [":2:", "not JSON"]),
        ('{"a":1}\n[2]\n', ["a"], [":2:", "no record"]),
        ('{"a":1}\n{"b":2}\n', ["c"], ['no column "c"', '"a" or "b"']),
        ('{"a":{"0":"x"}}', ["a"], ['column "a"', 'orient="records"']),
        ('{"a":[[1]]}', ["a"], ['column "a"', "nests"]),
        ('{"a":"\\u0000"}', ["a"], ["NUL"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_refusals(save, content, words, message):
    assert_mentions(table_refusal(save(content), *words), *message)


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    assert_mentions(table_refusal(tmp_path / "a.csv", "a"), "not a regular file")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_memory_does_not_grow_with_the_rows(save, name):
    text = "some words, " * 80
    row = f'"{text}",1\n' if name == "a.csv" else json.dumps({"0": text, "1": [1]}) + "\n"
    path = save(gzip.compress(row.encode() * 1000) * 32, name + ".gz")

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (16 << 20, 16 << 20))

    assert read_table(path, "0", "1", "count", preexec_fn=limit).lines == [32000]


def test_parquet_without_duckdb_says_how_to_get_it(save, tmp_path):
    env = os.environ | {"LOCKSTEP_DUCKDB": str(tmp_path / "absent.so")}
    message = table_refusal(save(b"PAR1\x15\0PAR1", "a.parquet"), "a", env=env)
    assert_mentions(message, "a.parquet", "absent.so", "libduckdb", "LOCKSTEP_DUCKDB")
    assert read_table(save("PAR1,PAR2\n1,2\n"), "par1", env=env).rows == [["1"]]


def test_a_table_that_is_given_as_text_is_noticed(lockstep, save):
    recipe = language_recipe(lockstep, "gpt2")
    text = Path(recipe["data"]["train"]).read_bytes()

    def warnings(path):
        return lockstep("plan", lockstep.recipe(recipe), f"data.train={path}").stderr

    assert_mentions(warnings(save(text, "a.TSV")), "warning", "a.TSV", "data.format: table")
    assert "table" not in warnings(save(text, "a.txt"))
    parquet = save(b"PAR1\x15\0PAR1", "a.parquet")
    assert_mentions(lockstep.refusal(recipe, f"data.train={parquet}"), "data.format: table")


def test_an_accent_has_one_spelling_in_labels_and_categories(lockstep, save):
    def weights(first):
        path = save(f"a,b\n{first},{first}\n" + "\u00e9t\u00e9,\u00e9t\u00e9\nhiver,hiver\n" * 8)
        data = {"format": "table", "train": str(path), "columns": {"label": "b"}}
        return lockstep.run(plain(data, [{"linear": 2}])).weights

    assert weights("e\u0301te\u0301") == weights("\u00e9t\u00e9")
