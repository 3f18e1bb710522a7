"""examples/fine_tune.py reads a table however it was saved, or says what is unclear about it."""

import csv
import io
import runpy

import pytest

TEXTS = {
    "pet": [
        "my dog barks",
        "a cat, asleep",
        'the "best" parrot',
        "café kitten",
        '"Rex" is two',
        "a\nhamster",
    ],
    "food": ["fresh bread", "soup; hot", "crème brûlée", "rice\tand beans", "2 apples", "a pizza"],
}
ROWS = [(label, text) for label, texts in TEXTS.items() for text in texts]
HEADER = ("label", "text")
SIMPLE = "".join(f"{label}\tsome {label} {number}\n" for label in TEXTS for number in range(6))


def table(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue()


@pytest.fixture
def read(request, tmp_path):
    function = runpy.run_path(str(request.config.rootpath / "examples/fine_tune.py"))["read"]

    def read_content(content, *encoding):
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return function(tmp_path / "data", *encoding)

    return read_content


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [HEADER, *ROWS],
        [("My survey", ""), (), (" Label ", "TEXT"), *ROWS[:3], ("", ""), (" ",), *ROWS[3:], ("", "")],
        [(text, "id", f" {label} ", "") for label, text in [HEADER, *ROWS]],
    ],
    ids=["bare", "header", "title-and-gaps", "other-columns"],
)
def test_layouts(read, rows, separator):
    assert read(table(rows, delimiter=separator)) == ROWS
    assert read(table(rows, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\r")) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", [[], [HEADER]])
@pytest.mark.parametrize("pattern", ["Dear Sir; {}", "Dear Sir, {}", "{}\na;b\nc;d\ne,f\ng,h"])
def test_texts_that_all_hold_another_separator(read, pattern, header, separator):
    rows = [(label, pattern.format(number)) for number, (label, _) in enumerate(ROWS)]
    assert read(table(header + rows, delimiter=separator)) == rows


def test_files_joined_with_their_marks(read):
    assert read(2 * table([HEADER, *ROWS]).encode("utf-8-sig") + b"\x1a") == 2 * ROWS


def test_encodings(read):
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        assert read(table(ROWS).encode(encoding)) == ROWS
    assert read(table(ROWS).encode("cp1252"), "cp1252") == ROWS
    with pytest.raises(ValueError, match="--encoding"):
        read(table(ROWS).encode("cp1252"))


def test_a_label_a_tab_and_unquoted_text(read):
    last = [("pet", '"Rex" is two'), ("food", "rice\tand beans")]
    assert read(SIMPLE + "".join(f"{label}\t{text}\n" for label, text in last))[-2:] == last


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("My survey\t\n" + SIMPLE, "line 1 .* a title"),
        ("kind\tsentence\n" + SIMPLE, "line 1 .* a title or a header"),
        (SIMPLE + "pet\t\n", "line 13 .* both a label and a text"),
        (SIMPLE + "Pet\ta newt\n", "line 13 .* 'Pet', and others 'pet'"),
        (SIMPLE + 'pet\t"a newt\nfood\ta 12"\n', "line 13 .* opens a quote"),
        (SIMPLE.replace("\n", "\t7\n"), "line 1 .* more than 2 cells"),
        (SIMPLE.replace("\t", ",") + "pet,a cat, asleep\n", "line 13 .* more than 2 cells"),
        (SIMPLE.replace("\t", ",") + 'pet,"a newt\n', "line 13 .* stray quote"),
        ("pet\ta newt\nlabel\ttext\n" + SIMPLE, "line 1 .* above the header"),
        (2 * ("kind\tsentence\n" + SIMPLE), "line 1 .* a title or a header"),
        (table(row[::-1] for row in 2 * ROWS), "columns may be swapped"),
        (SIMPLE + "Total\t12\n", "line 13 .* a total"),
        (SIMPLE.replace("pet", "1") + "1.0\ta newt\n", "line 13 .* '1.0', and others '1'"),
        ('"My" survey\n' + table([HEADER, *ROWS], delimiter="\t"), "line 1 .* stray quote"),
        ("", "at least 10 rows"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_what_is_unclear_is_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)
