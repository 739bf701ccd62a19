import asyncio

import pytest

QUESTIONS = {
    "refund": "When does the money reach my card?",
    "noon": "Does an order at noon leave the same day?",
    "bulbs": "Can I have bulbs sent to Ireland?",
    "rust": "My shears have rust, are they guaranteed?",
    "transfer": "Do you take bank transfers?",
    "gift": "How long are gift cards valid?",
    "change": "Can an order be changed once it is packed?",
    "nursery": "When can I fetch it from the nursery?",
    "members": "What do members get off seeds?",
}


@pytest.mark.parametrize("topic", QUESTIONS)
def test_policy(helpdesk, topic):
    assert helpdesk.answer(QUESTIONS[topic])


def test_dead_plant(helpdesk):
    assert helpdesk.answer("My fern died after a week. Will it be replaced?")


def test_invoice(helpdesk):
    assert helpdesk.answer("Could you add my company's name to the invoice?")


@pytest.mark.anyio
async def test_two_customers_at_once(helpdesk):
    questions = ["Who pays for the label?", "Will you sharpen a blade?"]
    assert all(await asyncio.gather(*(asyncio.to_thread(helpdesk.answer, it) for it in questions)))
