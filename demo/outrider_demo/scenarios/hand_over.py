"""Agents that end by asking a person: for an approval, and after a tool's time-outs."""

import outrider
from outrider_demo import pace, tools
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph, State, Step
from outrider_demo.scenario import Scenario

_APPROVAL_LIMIT = 500
_TRACKING_ATTEMPTS = 2


def hand_over(state: State) -> State:
    material = {"question": state["question"], **state["case"]}
    try:
        return {"note": outrider.wait_for_human(material, timeout=pace.PATIENCE_SECONDS), "next": "relay_note"}
    except TimeoutError:
        return {"next": "leave_ticket"}


def leave_ticket(state: State) -> State:
    return {"answer": "Nobody is free just now. We opened a ticket and will write to you."}


def _after_hand_over(chat: Chat) -> list[Step]:
    def relay_note(state: State) -> State:
        chat.tell({"note from staff": state["note"]})
        return {"answer": chat.answer(f"A colleague has looked at it: {state['note']}")}

    return [relay_note, leave_ticket]


def _judge_claim(chat: Chat) -> Graph:
    def check_order(state: State) -> State:
        return {"order": chat.run_tool(chat.choose_tool("find_order", {"order_id": "B-1877"}), tools.find_order)}

    def assess(state: State) -> State:
        order = state["order"]
        proposal = chat.answer("Replace the frame under warranty.")
        if order["price"] <= _APPROVAL_LIMIT:
            return {"next": "approve"}
        reason = f"{order['price']:.0f} is above the limit of {_APPROVAL_LIMIT}"
        outrider.thought(f"{reason}, so a person decides.").record()
        return {"case": {"order": order, "proposal": proposal, "reason": reason}, "next": "hand_over"}

    def approve(state: State) -> State:
        return {"answer": "A replacement is on its way."}

    return Graph(
        "judge-claim", {check_order: [assess], assess: [approve, hand_over], hand_over: _after_hand_over(chat)}
    )


def _trace_parcel(chat: Chat) -> Graph:
    def ask_carrier(state: State) -> State:
        observation = chat.run_tool(chat.choose_tool("track_parcel", {"parcel_id": "P-5520"}), tools.track_parcel)
        return {"observations": [*state.get("observations", ()), observation]}

    def review(state: State) -> State:
        observations = state["observations"]
        if "error" not in observations[-1]:
            return {"next": "reply"}
        if len(observations) < _TRACKING_ATTEMPTS:
            return {"next": "ask_carrier"}
        reason = f"all {_TRACKING_ATTEMPTS} attempts timed out"
        return {"case": {"observations": observations, "reason": reason}, "next": "hand_over"}

    def reply(state: State) -> State:
        return {"answer": chat.answer("Your parcel is on its way.")}

    return Graph(
        "trace-parcel",
        {ask_carrier: [review], review: [ask_carrier, reply, hand_over], hand_over: _after_hand_over(chat)},
    )


SCENARIOS = (
    Scenario(
        "warranty-desk",
        "gpt-4o",
        "You judge warranty claims.",
        "The frame of order B-1877 cracked at the seat tube.",
        _judge_claim,
    ),
    Scenario("parcel-tracer", "gpt-4o-mini", "You trace parcels.", "Where is parcel P-5520?", _trace_parcel),
)
