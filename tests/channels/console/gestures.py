"""What the tests do on the page, and where they look."""

from playwright.sync_api import expect


def box(page):
    return page.get_by_role("textbox", name="Message")


def write(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def decide(page, name):
    """The card goes with the next status, which may come after the reply. Until then it can be pressed."""
    press(page, name)
    expect(page.locator(".approval")).to_have_count(0)


def chat(page):
    return page.get_by_role("log")


def replies(page):
    return page.get_by_role("article", name="Agent")


def listed(page, key):
    return page.locator("#sessions").get_by_role("link", name=key)


def steps(page):
    """The labels of the newest turn's bars."""
    return page.locator(".turn").first.locator(".span > :first-child")
