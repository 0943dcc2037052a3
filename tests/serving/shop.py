"""A small marketplace with the listings that trip pages and URLs."""

from tests.stores import marketplace

MARKUP = """<img src=x onerror="document.title='run'"><b>Loft</b> & $5 to $9"""
ODD_ID = "a/b c,é&id=+%20"
NEW_LISTING = {"market": "M1", "price": 90, "latitude": 48, "longitude": 2, "brand": "B2"}
NEW_LISTING |= {"amenities": ["wifi"], "pets": True, "photo": [1, 0, 0, 0], "title": "red mug"}
ODD_BRAND = """it's "$(touch run)" `touch run` & \\ <b>!é\u202e"""


def shop():
    """L3 has `MARKUP` as its title, and "fresh" and `ODD_ID` have cold-start vectors."""
    arguments = marketplace(listings=240)
    catalogue = arguments["catalogue"]
    catalogue[3] |= {"title": MARKUP}
    catalogue[6] |= {"listing_type": MARKUP}
    catalogue += [
        catalogue[0] | {"listing_id": "fresh", "title": "Brand new cabin"},
        {"listing_id": ODD_ID, "market": "M1"},
    ]
    return arguments
