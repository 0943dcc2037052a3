"""The pages, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from benchmarks.servers import eventually, serving
from tests.serving.shop import MARKUP, ODD_ID
from tests.stores import publish

pytestmark = pytest.mark.slow


def expect_cards(page, neighbours):
    shown = '[...document.querySelectorAll(".card")].map((card) => card.dataset.id)'
    wanted = [neighbour.listing_id for neighbour in neighbours]
    page.wait_for_function(f"(ids) => ids.join() === {shown}.join()", arg=wanted)


def card(page, listing_id):
    return page.locator(f'.card[data-id="{listing_id}"]')


def test_a_title_finds_a_listing_and_its_neighbours_on_both_maps(page, shop_server, shop_model):
    page.goto(shop_server.url)
    page.get_by_role("searchbox").fill("CABIN brand")
    expect(page.locator(".card")).to_have_count(1)
    expect(card(page, "fresh")).to_contain_text("cold start")
    page.get_by_role("link", name="Brand new cabin").click()

    neighbours = shop_model.similar("fresh")
    expect_cards(page, neighbours)
    best = shop_model.listing(neighbours[0].listing_id)
    shown = card(page, best["listing_id"])
    for fact in ["M0", best["listing_type"], f"{best['price']:.0f}", f"{neighbours[0].score:.2f}"]:
        expect(shown).to_contain_text(fact)
    expect(shown).not_to_contain_text("cold start")
    expect(page.locator("#places .marker")).to_have_count(13)
    expect(page.locator("#tsne .marker")).to_have_count(13)
    expect(page.locator("#tsne .dot")).to_have_count(240)


def test_recommendations_follow_clicks_and_filters_and_the_link_restores_them(
    page, shop_server, shop_model
):
    page.goto(f"{shop_server.url}/?id=L0")
    clicked = shop_model.similar("L0")[4].listing_id
    card(page, clicked).locator(".name").click()
    expect_cards(page, shop_model.recommend(["L0", clicked]))

    page.get_by_label("Market").select_option(label="Any market")
    page.get_by_label("Type").select_option("room")
    page.get_by_label("Max price").fill("90")
    filtered = shop_model.recommend(["L0", clicked], 12, False, listing_type="room", max_price=90)
    expect_cards(page, filtered)

    page.reload()
    expect_cards(page, filtered)
    expect(page.get_by_label("Max price")).to_have_value("90")
    page.go_back()
    expect_cards(page, shop_model.similar("L0"))
    expect(page.get_by_label("Max price")).to_have_value("")


def test_a_late_answer_does_not_undo_a_newer_filter(page, shop_server, shop_model):
    page.goto(f"{shop_server.url}/?id=L0")
    expect_cards(page, shop_model.similar("L0"))
    page.clock.install()
    page.clock.pause_at("2100-01-01")
    held = []
    page.route("**/neighbours", lambda route: held.append(route), times=1)
    page.get_by_label("Max price").fill("90")
    page.clock.run_for(1000)
    eventually(lambda: page.title() and held)

    page.get_by_label("Type").select_option("room")
    held[0].continue_()
    expect(page.locator("#answer")).to_have_attribute("aria-busy", "false")
    page.clock.resume()
    expect_cards(page, shop_model.similar("L0", listing_type="room", max_price=90))


def test_the_keyboard_is_enough(page, shop_server, shop_model):
    page.goto(shop_server.url)
    expect(page.locator(".card")).to_have_count(24)
    page.keyboard.press("/")
    page.keyboard.type("L1\n")
    expect_cards(page, shop_model.similar("L1"))
    expect(page.locator("#title")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_cards(page, shop_model.recommend(["L1", shop_model.similar("L1")[0].listing_id]))


def test_html_in_a_title_stays_text(page, shop_server):
    page.goto(f"{shop_server.url}/?id=L0&k=100")
    expect(card(page, "L3").locator(".name")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    card(page, "L3").locator(".name").click()
    expect(page.locator(".chip").last).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0

    page.goto(f"{shop_server.url}/report")
    expect(page.locator("#cosines")).to_contain_text(MARKUP)
    assert page.locator('img[src="x"]').count() == 0


def test_an_odd_id_survives_the_address_and_an_unknown_one_is_named(page, shop_server, shop_model):
    page.goto(shop_server.url)
    page.get_by_role("searchbox").fill(ODD_ID)
    page.keyboard.press("Enter")
    expect_cards(page, shop_model.similar(ODD_ID))
    page.reload()
    expect_cards(page, shop_model.similar(ODD_ID))

    page.goto(f"{shop_server.url}/?id=gone")
    expect(page.get_by_role("alert")).to_contain_text("'gone' is not in this version")


@pytest.mark.parametrize("path", ["/", "/?id=L0&id=L3&k=100", "/report"])
def test_a_phone_does_not_scroll_sideways(page, shop_server, path):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(shop_server.url + path)
    expect(page.locator(".card").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_the_openapi_page_needs_no_other_host(page, shop_server):
    page.goto(f"{shop_server.url}/docs")
    expect(page.locator('[data-path="/v1/recommend"]')).to_be_visible()


def test_the_page_asks_for_the_token_and_keeps_it_out_of_links(page, shop_store, shop_model):
    with serving(shop_store, token="sesame") as server:
        page.goto(f"{server.url}/?id=L0")
        page.get_by_label("token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the server's token")
        page.get_by_label("token").fill("sesame")
        page.keyboard.press("Enter")
        expect_cards(page, shop_model.similar("L0"))
        assert "sesame" not in page.url
        page.get_by_role("link", name="Report").click()
        expect(page.locator("#verdict")).to_be_visible()


def test_a_store_with_nothing_but_ids_can_be_explored(page, tmp_path):
    publish(tmp_path, {"king": [1, 0], "queen": [1, 0.2], "cabbage": [0, 1]})
    with serving(tmp_path) as server:
        page.goto(f"{server.url}/?id=king")
        expect(page.locator(".card .name")).to_have_text(["queen", "cabbage"])
        expect(page.locator("#maps")).to_be_hidden()
        expect(page.get_by_label("Max price")).to_be_hidden()
