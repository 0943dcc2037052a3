"""The cities that simulated markets are named after."""

from typing import NamedTuple


class City(NamedTuple):
    name: str
    country: str
    language: str
    latitude: float
    longitude: float
    price_level: float


CITIES = (
    City("Paris", "FR", "fr", 48.857, 2.352, 1.3),
    City("New York", "US", "en", 40.713, -73.956, 1.7),
    City("Lisbon", "PT", "pt", 38.742, -9.159, 0.8),
    City("Tokyo", "JP", "ja", 35.686, 139.720, 1.0),
    City("Mexico City", "MX", "es", 19.433, -99.133, 0.5),
    City("Berlin", "DE", "de", 52.520, 13.405, 1.0),
    City("Sydney", "AU", "en", -33.879, 151.179, 1.4),
    City("São Paulo", "BR", "pt", -23.551, -46.633, 0.5),
    City("London", "GB", "en", 51.507, -0.128, 1.6),
    City("Rome", "IT", "it", 41.903, 12.496, 1.1),
    City("Madrid", "ES", "es", 40.417, -3.704, 0.9),
    City("Seoul", "KR", "ko", 37.567, 126.978, 0.8),
    City("Cape Town", "ZA", "en", -33.955, 18.494, 0.7),
    City("Austin", "US", "en", 30.267, -97.743, 1.3),
    City("Bangkok", "TH", "th", 13.756, 100.502, 0.4),
    City("Montréal", "CA", "fr", 45.502, -73.597, 1.0),
)
