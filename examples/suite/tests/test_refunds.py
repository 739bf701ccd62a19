import clerk
import pytest


@pytest.mark.parametrize("order", ["A1", "B2"])
def test_damaged_order(order):
    assert clerk.settle(f"Order {order} arrived damaged. I would like my money back.")
    assert clerk.refunds.count(order) == 1
