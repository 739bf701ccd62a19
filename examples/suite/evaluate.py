"""An evaluation with thirty rows in flight. Each row is a case, so each has a budget of its own."""

from concurrent.futures import ThreadPoolExecutor

import spendgate
from helpdesk import Helpdesk

GOODS = ["spade", "rose", "pot", "hose", "bench", "lantern"]
QUESTIONS = {
    "return": "May I send the {} back?",
    "delivery": "When will my {} arrive?",
    "abroad": "Can you ship a {} to Norway?",
    "damage": "What if the {} arrives broken?",
    "discount": "Do schools pay less for a {}?",
}
ROWS = {f"{topic}-{item}": text.format(item) for topic, text in QUESTIONS.items() for item in GOODS}


def score(helpdesk: Helpdesk, row: str) -> bool:
    with spendgate.case(row) as headers:
        return len(helpdesk.answer(ROWS[row], headers)) < 500
    return False


if __name__ == "__main__":
    helpdesk = Helpdesk()
    with ThreadPoolExecutor(30) as pool:
        print(sum(pool.map(lambda row: score(helpdesk, row), ROWS)), "of", len(ROWS), "answers are brief")
