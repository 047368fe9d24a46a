import base64
import codecs
import errno
import os
import re

import pytest
import trio

from tests.support.tool_calls import context_in
from turnkeep.actors.contracts.messages import File, Image
from turnkeep.actors.contracts.tool import ToolError
from turnkeep.actors.tools import text_files
from turnkeep.actors.tools.files import FILE_TOOLS

TOOLS = {tool.spec.name: tool for tool in FILE_TOOLS}
OTHER_ARGUMENTS = {
    "read": {},
    "write": {"content": "changed"},
    "edit": {"old_text": "private", "new_text": "changed"},
    "send_file": {},
}
SAVED_FORMS = [
    (b"", "utf-8", "\n"),
    (b"", "utf-8", "\r\n"),
    (b"", "utf-8", "\r"),
    (codecs.BOM_UTF8, "utf-8", "\r\n"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    (codecs.BOM_UTF32_LE, "utf-32-le", "\n"),
]


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def outside(tmp_path):
    """Its name starts with the workspace's, which a comparison of prefixes would let through."""
    (tmp_path / "work-other").mkdir()
    (tmp_path / "work-other/file").write_text("private")
    return tmp_path / "work-other"


@pytest.fixture
def call(work):
    return lambda name, path, **arguments: TOOLS[name].invoke({"path": path, **arguments}, context_in(work))


def test_changes_ask_first_and_are_never_repeated():
    assert {name: (tool.policy, tool.repeatable) for name, tool in TOOLS.items()} == {
        "read": ("allow", True),
        "write": ("ask", False),
        "edit": ("ask", False),
        "send_file": ("allow", True),
    }


async def test_a_file_is_written_edited_listed_and_sent(call, work):
    await call("write", "a/b/notes.txt", content="one\ntwo\n")
    await call("edit", "a/b/notes.txt", old_text="two", new_text=r"\1 two")

    assert await call("read", str(work / "a/b/notes.txt")) == "one\n\\1 two\n"
    assert await call("read", ".") == "a/"
    assert await call("read", "a/b") == "notes.txt"
    _, sent = await call("send_file", "a/b/notes.txt")
    assert sent == File("notes.txt", "text/plain", base64.b64encode(b"one\n\\1 two\n").decode())


@pytest.mark.parametrize("limit", [700, 10**30])
@pytest.mark.parametrize(
    "text",
    [
        "".join(f"é {n}\n" for n in range(9000)),
        "a\n" + "é" * 50_000 + "\nz",
        "x" * 16_000 + "\n",
        "\n" * 1400,
    ],
    ids=["lines", "long line", "full page", "blank lines"],
)
async def test_following_the_pages_gives_the_whole_file(call, work, text, limit):
    (work / "file").write_text(text)
    seen = ""
    arguments = {}
    while True:
        page, _, onward = (await call("read", "file", limit=limit, **arguments)).partition(
            "\n[There is more."
        )
        assert 0 < len(page) <= text_files.PAGE_CHARACTERS
        assert page.count("\n") <= limit
        seen += page
        if not onward:
            break
        arguments = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", onward)}

    assert seen == text


async def test_nothing_to_read_is_said_in_words(call, work):
    assert "folder is empty" in await call("read", "")
    (work / "file").touch()
    assert "file is empty" in await call("read", "file")
    assert "ends before" in await call("read", "file", offset=5)


@pytest.mark.parametrize(("mark", "encoding", "line_end"), SAVED_FORMS)
async def test_a_file_reads_like_a_clean_one_and_keeps_its_form(call, work, mark, encoding, line_end):
    def saved(text):
        return mark + text.replace("\n", line_end).encode(encoding)

    (work / "file").write_bytes(saved("é\ntwo\nthree\n"))
    assert await call("read", "file") == "é\ntwo\nthree\n"

    await call("edit", "file", old_text="\ntwo\n", new_text="\n2\nü\n")
    assert (work / "file").read_bytes() == saved("é\n2\nü\nthree\n")

    await call("write", "file", content="new\ntext")
    assert (work / "file").read_bytes() == saved("new\ntext")

    (work / "file").write_bytes(mark)
    await call("write", "file", content="é")
    assert (work / "file").read_bytes() == saved("é")


async def test_an_edit_keeps_mixed_line_ends_foreign_bytes_and_the_mode(call, work):
    (work / "file").write_bytes(b"caf\xe9\r\nold\nend\r\n")
    (work / "file").chmod(0o750)
    assert "not UTF-8" in await call("read", "file")

    await call("edit", "file", old_text="old", new_text="new")
    with pytest.raises(ToolError, match="not UTF-8"):
        await call("edit", "file", old_text="new", new_text="né")

    assert (work / "file").read_bytes() == b"caf\xe9\r\nnew\nend\r\n"
    assert (work / "file").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("a", "x", "2 times"), ("z", "x", "not in the file"), ("", "x", "empty"), ("b", "\udc80", "Unicode")],
)
async def test_an_unclear_edit_changes_nothing(call, work, old, new, cause):
    (work / "file").write_text("a b a")
    with pytest.raises(ToolError, match=cause):
        await call("edit", "file", old_text=old, new_text=new)
    assert (work / "file").read_text() == "a b a"


async def test_an_edit_of_places_that_overlap_is_unclear(call, work):
    (work / "file").write_bytes(b"end\r\nend\r\nend\r\nlast")
    with pytest.raises(ToolError, match="2 times"):
        await call("edit", "file", old_text="end\nend\n", new_text="x")

    assert "1 place" in await call("edit", "file", old_text="\nlast", new_text="")


async def test_replace_all(call, work):
    (work / "file").write_text("a b a")
    assert "2 places" in await call("edit", "file", old_text="a", new_text="x", replace_all=True)
    assert (work / "file").read_text() == "x b x"


async def test_an_edit_cannot_blow_a_file_up(call, work):
    (work / "file").write_text("a" * 100_000)
    with pytest.raises(ToolError, match="would put in"):
        await call("edit", "file", old_text="a", new_text="b" * 1000, replace_all=True)


async def test_edits_at_the_same_time_all_land(call, work):
    (work / "file").write_text("".join(f"<{n}>" for n in range(20)))
    async with trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(lambda n=n: call("edit", "file", old_text=f"<{n}>", new_text="x"))
    assert (work / "file").read_text() == "x" * 20


async def test_a_full_disk_leaves_the_old_file_and_no_draft(call, work, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (work / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ToolError, match="No space"):
        await call("write", "file", content="new")

    assert {path.name: path.read_text() for path in work.iterdir()} == {"file": "old"}


async def test_a_read_only_file_is_not_replaced(call, work):
    (work / "file").touch(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await call("write", "file", content="new")


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.parametrize("path", ["../work-other/file", "{outside}/file", "link", "folder/file", "dangling"])
async def test_no_path_leads_out(call, work, outside, name, path):
    (work / "link").symlink_to(outside / "file")
    (work / "folder").symlink_to("../work-other")
    (work / "dangling").symlink_to(outside / "new")

    with pytest.raises(ToolError, match="out of the workspace"):
        await call(name, path.format(outside=outside), **OTHER_ARGUMENTS[name])
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "private"}


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.parametrize(("swapped", "target"), [("folder", ""), ("folder/file", "file")])
async def test_a_link_planted_after_the_check_leads_nowhere(
    call, work, outside, monkeypatch, name, swapped, target
):
    (work / "folder").mkdir()
    (work / "folder/file").write_text("private")
    realpath = os.path.realpath

    def resolve_then_swap(path, **options):
        resolved = realpath(path, **options)
        if resolved.endswith("folder/file"):
            (work / swapped).rename(work / "moved")
            (work / swapped).symlink_to(outside / target)
        return resolved

    monkeypatch.setattr(os.path, "realpath", resolve_then_swap)
    with pytest.raises(ToolError):
        await call(name, "folder/file", **OTHER_ARGUMENTS[name])
    assert (outside / "file").read_text() == "private"


async def test_a_link_within_the_workspace_is_followed_and_kept(call, work):
    (work / "file").write_text("old")
    (work / "link").symlink_to("file")
    await call("edit", "link", old_text="old", new_text="new")

    assert (work / "link").is_symlink()
    assert (work / "file").read_text() == "new"


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("fifo", "not a regular file"),
        ("loop", "symbolic links"),
        ("a\0b", "not a valid path"),
        ("\ud800", "not a valid path"),
        pytest.param("a/" * 600, "limit|names a folder", id="long"),
    ],
)
async def test_what_is_no_file_is_refused_at_once(call, work, name, path, cause):
    os.mkfifo(work / "fifo")
    (work / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=cause):
        await call(name, path, **OTHER_ARGUMENTS[name])


async def test_a_huge_file_is_paged_but_never_loaded(call, work, monkeypatch):
    (work / "huge").write_text("line\n" * 5000)
    os.truncate(work / "huge", 50 * 1024**3)
    monkeypatch.setattr(text_files, "FURTHEST_PAGE", 1_000_000)

    assert (await call("read", "huge", limit=1)).startswith("line\n\n[There is more.")
    with pytest.raises(ToolError, match="Use a command"):
        await call("read", "huge", offset=6000)
    for name in ("edit", "send_file"):
        with pytest.raises(ToolError, match="53,687,091,200 bytes"):
            await call(name, "huge", **OTHER_ARGUMENTS[name])


async def test_an_image_is_known_by_its_bytes_and_other_binary_is_refused(call, work):
    png = b"\x89PNG\r\n\x1a\n" + bytes(10_000)
    (work / "photo.jpg").write_bytes(png)
    (work / "program").write_bytes(b"\x7fELF\0\0")

    assert await call("read", "photo.jpg") == [Image("image/png", base64.b64encode(png).decode())]
    with pytest.raises(ToolError, match="not text"):
        await call("read", "program")
