"""Nothing that was typed or attached is lost without a word."""

from playwright.sync_api import expect

from tests.channels.console.gestures import box, chat, listed, press, replies, write

DROP_AND_SEND = """(box) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File(["dropped"], "dropped.txt"));
  box.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
  box.form.requestSubmit();
}"""


def attach(page, **sizes):
    files = [{"name": name, "mimeType": "text/plain", "buffer": b"x" * size} for name, size in sizes.items()]
    page.locator("#files").set_input_files(files)


def test_a_file_stays_with_its_draft_and_one_that_is_still_being_read_is_sent(stage, page):
    stage.say("other", "Hello")
    attach(page, notes=10, hollow=0, void=0)
    expect(page.locator("#errors")).to_contain_text("hollow is empty")
    expect(page.locator("#errors")).to_contain_text("void is empty")

    listed(page, "other").click()
    expect(page.locator("#attachments li")).to_have_count(0)
    page.go_back()
    expect(page.locator("#attachments li")).to_have_text(["notes"])
    page.reload()
    expect(page.locator("#attachments li")).to_have_text(["notes"])

    box(page).evaluate(DROP_AND_SEND)
    expect(chat(page).locator(".media")).to_have_text(["notes", "dropped.txt"])


def test_a_file_too_large_to_outlast_a_reload_is_named_and_takes_no_other_message_with_it(stage, page):
    stage.kill()
    write(page, "Before")
    attach(page, photo=6_000_000)
    write(page, "With a photo")
    write(page, "After")
    expect(chat(page).get_by_text("Will be sent")).to_have_count(3)

    page.goto("about:blank")
    stage.start()
    page.goto(f"{stage.url}#session=main")

    expect(replies(page)).to_contain_text(["Before", "After"])
    expect(chat(page)).to_contain_text("Not sent: photo was too large to keep")
    press(page, "Edit")
    expect(box(page)).to_have_value("With a photo")
