import pytest
from playwright.sync_api import expect

from tests.channels.console.gestures import chat, listed, press, replies, write
from tests.channels.console.testbed import call

MARKUP = '<b id="made">bold</b> & <img src="logo.svg">'

RENDERINGS = {
    "*a* **b** ~~c~~ `<d>`": "<p><em>a</em> <strong>b</strong> <s>c</s> <code>&lt;d&gt;</code></p>",
    "# Title": "<h3>Title</h3>",
    "3. a\n4. b": '<ol start="3"><li>a</li><li>b</li></ol>',
    "- a\n  - b": "<ul><li>a<ul><li>b</li></ul></li></ul>",
    "> a\r\n> b": "<blockquote><p>a<br>b</p></blockquote>",
    "a &amp; b \\* &copy;": "<p>a &amp; b * ©</p>",
    "<i>a</i>": "<p>&lt;i&gt;a&lt;/i&gt;</p>",
    "See README.md": "<p>See README.md</p>",
    "[a](javascript:void(0))": "<p>[a](javascript:void(0))</p>",
    "[a](data:text/plain,b)": "<p>[a](data:text/plain,b)</p>",
    "[a](/metrics)": "<p>[a](/metrics)</p>",
    "[a](#token=b)": "<p>[a](#token=b)</p>",
}

RENDER = "async (text) => (await import('./markdown.js')).markdown(text).innerHTML"


def test_markdown_becomes_the_expected_nodes(page):
    assert {text: page.evaluate(RENDER, text) for text in RENDERINGS} == RENDERINGS


def test_markdown_that_nests_too_deep_is_shown_whole_as_plain_text(page):
    for text in ("- " * 200 + "deep", "**" * 5000 + "deep" + "**" * 5000):
        assert page.evaluate(RENDER, text) == text

    assert page.evaluate(RENDER, "- " * 20 + "deep").count("<ul>") == 20


def test_tables_tasks_code_and_links_are_drawn_and_an_image_is_only_a_link(stage, page):
    text = f"|a|b|\n|-|-:|\n|1|2|\n\n- [x] done\n\n```py\nx = 1\n```\n\n![chart]({stage.url}logo.svg)"
    stage.script("Show", [text])
    write(page, "Show")
    reply = replies(page)

    expect(reply.get_by_role("cell", name="2")).to_have_css("text-align", "right")
    expect(reply.get_by_role("checkbox")).to_be_checked()
    expect(reply.locator("pre")).to_have_text("x = 1")
    expect(reply.get_by_role("link", name="Image: chart")).to_have_attribute("rel", "noopener noreferrer")
    expect(reply.locator("img")).to_have_count(0)


def test_markup_stays_text_wherever_it_is_shown(stage, page):
    stage.script(MARKUP, [MARKUP, call("look_up", what=MARKUP), call(MARKUP)], [MARKUP])
    stage.say(MARKUP, MARKUP, sender=MARKUP)

    listed(page, MARKUP).click()
    chat(page).get_by_text("look_up", exact=True).click()
    page.get_by_role("searchbox").fill("bold")

    expect(page.locator("#hits li").first).to_contain_text(MARKUP)
    for place in ("#session-key", ".user .verbatim", ".turn h3", ".fold pre >> nth=1", ".markdown >> nth=0"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("#made")).to_have_count(0)


def test_the_browser_itself_refuses_to_parse_text_as_markup(stage, chromium):
    with chromium.new_page() as page:
        page.goto(stage.url)
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<p>'")


def test_a_very_long_reply_is_clipped_until_asked_for(stage, page):
    stage.script("Long", ["word " * 100_000 + "THE END"])
    write(page, "Long")
    expect(replies(page)).to_contain_text("Show all")
    assert "THE END" not in replies(page).text_content()

    press(page, "Show all 500,007 characters")
    assert "THE END" in replies(page).text_content()
