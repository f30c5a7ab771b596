from lockgrad_cli.display.terminal import Styled, print_line, print_remark, print_warning


def test_a_users_text_steers_nothing(screen):
    output = screen()
    print_line("[red]a[/red] \x1b[2J\r\x9b\u202e")
    assert output.raw_text == "[red]a[/red] \\x1b[2J\\r\\x9b\\u202e\n"


def test_colour_is_for_terminals_that_want_it(screen, monkeypatch):
    for terminal, no_colour, expected in (
        (True, "", "\x1b[32mok\x1b[0m\n"),
        (True, "1", "ok\n"),
        (False, "", "ok\n"),
    ):
        output = screen(terminal=terminal)
        monkeypatch.setenv("NO_COLOR", no_colour)
        print_line(Styled("ok", "green"))
        assert output.raw_text == expected


def test_what_a_stream_cannot_encode_is_replaced(screen):
    output = screen(encoding="latin-1")
    print_line("é ─ 日 \udcff")
    assert output.lines == ["é - \\u65e5 \\udcff"]


def test_warnings_go_to_standard_error(capsys):
    print_warning("careful")
    assert capsys.readouterr() == ("", "Warning: careful\n")


def test_a_long_remark_breaks_between_words_in_a_terminal_only(screen):
    text = "the file some-folder/a-long-name.csv is empty"
    output = screen(columns=20)
    print_remark(Styled("Note:", "bold"), text)
    assert output.lines == ["Note: the file", "  some-folder/a-long-name.csv", "  is empty"]
    output = screen(terminal=False, columns=20)
    print_remark(Styled("Note:", "bold"), text)
    assert output.lines == [f"Note: {text}"]
