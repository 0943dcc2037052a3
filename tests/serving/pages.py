"""Reading the explorer's page."""

from playwright.sync_api import expect


def expect_cards(page, neighbours):
    shown = '[...document.querySelectorAll(".card")].map((card) => card.dataset.id)'
    wanted = [neighbour.listing_id for neighbour in neighbours]
    page.wait_for_function(f"(ids) => ids.join() === {shown}.join()", arg=wanted)


def card(page, listing_id):
    return page.locator(f'.card[data-id="{listing_id}"]')


def expect_parts(page, *texts):
    """The chips of the rules and filters in force."""
    expect(page.locator(".part span")).to_have_text(list(texts))
