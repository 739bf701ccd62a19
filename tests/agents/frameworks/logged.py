"""Tools that leave a line for each refund, by which a test sees what really happened."""

import os
from pathlib import Path

TASK = "Refund order A1"


def get_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order's id.
    """
    return f"{order_id}: delivered damaged, 4200 cents"


def refund(order_id: str) -> str:
    """Refund an order in full.

    Args:
        order_id: The order's id.
    """
    with Path(os.environ["EFFECTS"]).open("a") as log:
        print(os.environ["SPENDGATE_RUN_DIR"], order_id, file=log)
    return f"refunded order {order_id}"
