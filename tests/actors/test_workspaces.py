import re

from turnkeep.actors.contracts.workspaces import folder_name


def test_any_key_gets_a_safe_name_of_its_own():
    keys = [
        "",
        ".",
        "..",
        "../a",
        "a",
        "A",
        "a/b",
        "a:b",
        "-rf",
        "\0",
        "\ud800",
        "日本",
        "x" * 999,
        "x" * 998,
    ]
    names = {folder_name(key) for key in keys}

    assert len(names) == len(keys)
    assert all(re.fullmatch("[a-z0-9][a-z0-9-]{0,70}", name) for name in names)


def test_names_are_readable_and_never_change():
    assert folder_name("support:42") == "support-42-7c48e7f8be663fbdf57eebf8"
