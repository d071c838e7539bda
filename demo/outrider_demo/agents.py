"""The agents of a made-up bicycle shop. They are ordinary programs on the SDK; only their model is scripted."""

import random
import time
from collections.abc import Callable

import httpx2

import outrider

_RUNAWAY_TURNS = 60


class Chat:
    def __init__(self, client: httpx2.Client, model: str, role: str, question: str) -> None:
        self._client = client
        self._model = model
        self._messages = [{"role": "system", "content": role}, {"role": "user", "content": question}]

    def turn(self, scripted_answer: str, seconds: float = 0.5) -> str:
        script = {"say": scripted_answer, "seconds": seconds}
        request = {"model": self._model, "messages": self._messages, "metadata": script}
        message = self._client.post("/chat/completions", json=request).json()["choices"][0]["message"]
        self._messages.append(message)
        return str(message["content"])

    def tell(self, result: object) -> None:
        self._messages.append({"role": "user", "content": f"Tool result: {result}"})


@outrider.tool
def find_order(order_id: str) -> dict[str, object]:
    time.sleep(0.1)
    return {"order": order_id, "item": "rear wheel, 28 inch", "total": 129.0, "state": "delivered"}


@outrider.tool
def pay_back(order_id: str, amount: float) -> str:
    time.sleep(0.2)
    if random.random() < 0.3:
        raise ConnectionError("the payment provider did not answer")
    return f"{amount:.2f} returned for {order_id}"


@outrider.tool
def check_stock(part: str) -> str:
    time.sleep(0.1)
    return "no answer from the warehouse yet"


def _agent(name: str) -> outrider.Agent:
    customer = random.randrange(1, 40)
    return outrider.agent(name, user_id=f"customer-{customer}", session_id=f"chat-{customer}")


def refund(client: httpx2.Client) -> None:
    order = f"B-{random.randrange(1000, 9999)}"
    with _agent("returns-desk"):
        chat = Chat(client, "gpt-4o-mini", "You handle returns.", f"The wheel of order {order} came buckled.")
        chat.turn("I will look the order up.")
        chat.tell(find_order(order))
        chat.turn("It was delivered. Billing will pay it back.")
        with outrider.agent("billing"):
            billing = Chat(client, "claude-haiku-4-5", "You move money.", f"Pay back order {order}.")
            billing.turn("Paying back 129.00.")
            try:
                billing.tell(pay_back(order, 129.0))
                chat.tell(billing.turn("Paid back."))
            except ConnectionError as error:
                billing.tell(error)
                chat.tell(billing.turn("The payment failed and is queued."))
        chat.turn("Sorry about the wheel. Your refund is on its way.")


def advise(client: httpx2.Client) -> None:
    question = "Which tyre pressure suits a loaded touring bike?"
    with _agent("workshop-advisor"):
        with outrider.retrieval(question) as search:
            search.add("tyres-2", score=0.86, content="Add 0.1 bar for every 5 kg of luggage.", source="tyres.md")
            search.add("racks-1", score=0.41, content="Our racks carry up to 25 kg.", source="racks.md")
            search.cite("tyres-2")
        outrider.thought("The tyre guide answers this; the rack page does not.").record()
        Chat(client, "gpt-4o", "You give workshop advice.", question).turn("Start at 4 bar, plus 0.1 per 5 kg.", 1.2)


def run_away(client: httpx2.Client) -> None:
    """Asks the same question again and again: the one to stop."""
    with _agent("stock-checker"):
        chat = Chat(client, "claude-sonnet-4-5", "You check stock.", "Do we have brake pads in size M?")
        for _ in range(_RUNAWAY_TURNS):
            chat.turn("No answer yet. I will ask again.", 3)
            chat.tell(check_stock("brake pads, M"))


# Each with the seconds between its runs.
AGENTS: dict[Callable[[httpx2.Client], None], float] = {refund: 3, advise: 5, run_away: 20}
