import re

import pytest
from playwright.sync_api import expect

from tests.channels.console.gestures import chat, listed, press, replies, write
from tests.channels.console.testbed import TEAM, call

MESSAGES = 17_000
MOST_ROWS = 500


@pytest.fixture
def page(idle_stage, new_page):
    idle_stage.start(long={"long": MESSAGES})
    page = new_page()
    page.goto(idle_stage.link(session="long"))
    expect(message(page, MESSAGES - 1)).to_be_in_viewport()
    return page


def message(page, number):
    return chat(page).get_by_text(f"Message {number} of")


def numbers(page):
    return [int(number) for number in re.findall(r"Message (\d+) of", chat(page).text_content())]


def test_scrolling_back_keeps_the_place_and_a_bounded_window(page):
    for _ in range(7):
        first = numbers(page)[0]
        chat(page).evaluate("(log) => (log.scrollTop = 0)")
        expect(message(page, first - 1)).to_be_attached()
        expect(message(page, first)).to_be_in_viewport()

    shown = numbers(page)
    assert shown == list(range(shown[0], shown[0] + MOST_ROWS))

    write(page, "Back to now")
    expect(replies(page).last).to_contain_text("You said: Back to now")
    expect(replies(page).last).to_be_in_viewport()


def test_a_search_hit_opens_in_its_place_and_news_does_not_move_the_reader(idle_stage, page):
    page.get_by_role("searchbox").fill("message 8000")
    expect(page.locator("#hits mark")).to_have_text(["Message", "8000"])
    page.locator("#hits").get_by_role("link").click()
    expect(message(page, 8000)).to_be_in_viewport()

    idle_stage.say("long", "News")
    expect(page.locator("#announcements")).to_contain_text("You said: News")
    expect(message(page, 8000)).to_be_in_viewport()

    last = numbers(page)[-1]
    chat(page).evaluate("(log) => (log.scrollTop = log.scrollHeight)")
    expect(message(page, last + 1)).to_be_attached()

    press(page, "Latest")
    expect(chat(page).get_by_text("You said: News")).to_be_in_viewport()


def test_the_latest_of_many_sessions_is_first_and_any_part_of_a_key_finds_one(idle_stage, new_page):
    idle_stage.start(long={f"team:user:{number:03}": 1 for number in range(150)})
    idle_stage.say("team:user:zebra", "A user wrote this")
    page = new_page()
    page.goto(idle_stage.link(TEAM))
    expect(page.locator("#sessions li")).to_have_count(100)
    expect(page.locator("#sessions li").first).to_contain_text("zebra")

    page.get_by_role("searchbox").fill("ER:003")
    expect(listed(page, "team:user:003")).to_be_visible()
    page.get_by_role("searchbox").fill("user")
    expect(page.locator("#hits li").first).to_be_in_viewport()
    expect(page.locator("#errors")).to_be_empty()

    page.get_by_role("searchbox").clear()
    press(page, "More sessions")
    expect(page.locator("#sessions li")).to_have_count(151)


def test_a_hit_is_marked_and_in_view_in_a_long_message_and_in_a_calls_arguments(stage, new_page):
    lines = "A line.\n\n" * 200
    stage.script(
        "Go", [call("look_up", what=f"{lines}rsync", seconds="never")], [f"{lines}A needle.\n\n{lines}"]
    )
    stage.say("main", "Go")
    page = new_page()
    page.goto(stage.link())

    for word in ("needle", "rsync"):
        page.get_by_role("searchbox").fill(word)
        page.locator("#hits").get_by_role("link", name=word).last.click()
        expect(chat(page).locator("mark", has_text=word).first).to_be_in_viewport()
