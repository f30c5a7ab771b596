from lockgrad_cli.display.tables import Column, print_table

COLUMNS = [Column("name"), Column("size", numeric=True), Column("remark", optional=True)]


def test_a_table_in_ascii(screen):
    output = screen(encoding="ascii")
    print_table(COLUMNS, [["[b]é", "1,000", "x"]], title="sizes", footer=["total", "7", ""])
    rule = "-" * 22
    assert output.lines == [
        "sizes",
        "name      size  remark",
        rule,
        "[b]\\xe9  1,000  x",
        rule,
        "total        7",
    ]


def test_a_narrow_terminal_drops_optional_columns_and_wraps_text_but_no_number(screen):
    output = screen(columns=24)
    print_table(COLUMNS, [["n" * 20, "123,456,789", "dropped"]])
    assert max(map(len, output.lines)) <= 24
    assert "123,456,789" in output.raw_text and "dropped" not in output.raw_text
    assert "".join(output.lines[2:]).count("n") == 20


def test_a_pipe_gets_each_row_whole(screen):
    output = screen(terminal=False, columns=24)
    print_table(COLUMNS, [["n" * 200, "1", "kept"]])
    assert output.lines[2].split() == ["n" * 200, "1", "kept"]
