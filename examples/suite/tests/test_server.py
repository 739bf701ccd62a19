from urllib.request import urlopen

import pytest


@pytest.mark.parametrize("item", ["pot", "fork", "seeds"])
def test_over_http(server, item):
    with urlopen(server, f"Something is wrong with the {item} in my parcel.".encode()) as response:
        assert response.read()
