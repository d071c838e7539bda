"""Agents that answer from the handbook: at once, from a photo, and after a second search."""

import outrider
from outrider_demo import handbook, photo
from outrider_demo.chat import Chat
from outrider_demo.graph import Graph, State, Step
from outrider_demo.scenario import Scenario


def retrieve(state: State) -> State:
    return {"evidence": handbook.search(state.get("query") or state["question"])}


def grade(state: State) -> State:
    found = state["evidence"]
    verdict = f"{' and '.join(found)} can answer this." if found else "No chunk is close enough to cite."
    outrider.thought(verdict).record()
    return {"next": "draft" if found else "rewrite_query"}


def _drafting(chat: Chat, advice: str) -> Step:
    def draft(state: State) -> State:
        chat.tell(state["evidence"])
        return {"answer": chat.answer(f"{advice} [{', '.join(state['evidence'])}]", 2)}

    return draft


def _search_until_found(chat: Chat, better_query: str, advice: str) -> Graph:
    def rewrite_query(state: State) -> State:
        chat.tell("The handbook has nothing on that. Put it in a mechanic's words.")
        return {"query": chat.answer(better_query)}

    edges: dict[Step, list[Step]] = {
        retrieve: [grade],
        grade: [_drafting(chat, advice), rewrite_query],
        rewrite_query: [retrieve],
    }
    return Graph("search-and-answer", edges)


def _advise_on_tyres(chat: Chat) -> Graph:
    return _search_until_found(chat, "touring tyre pressure", "Start at 4 bar, and add 0.1 for every 5 kg.")


def _advise_on_brakes(chat: Chat) -> Graph:
    return _search_until_found(chat, "disc brake squeal oily pads", "Clean the rotor and fit new pads.")


def _diagnose_photo(chat: Chat) -> Graph:
    def read_photo(state: State) -> State:
        chat.show(photo.as_data_url())
        return {"error_code": chat.answer("E07", 1.6)}

    def classify(state: State) -> State:
        chat.tell({"classify": state["error_code"]})
        intent = chat.answer("repair")
        query = f"display error {state['error_code']} sensor"
        return {"intent": intent, "query": query, "next": "retrieve" if intent == "repair" else "pass_to_sales"}

    def pass_to_sales(state: State) -> State:
        return {"answer": "Our sales desk will write to you."}

    draft = _drafting(chat, "E07 is the speed sensor. Line the spoke magnet up with it.")
    return Graph("diagnose-photo", {read_photo: [classify], classify: [retrieve, pass_to_sales], retrieve: [draft]})


SCENARIOS = (
    Scenario(
        "workshop-advisor",
        "gpt-4o",
        "You give workshop advice, and cite the handbook.",
        "Which tyre pressure suits a loaded touring bike?",
        _advise_on_tyres,
    ),
    Scenario(
        "display-reader",
        "gpt-4o",
        "You diagnose e-bikes from photos.",
        "My motor cut out and the display shows this. What is wrong?",
        _diagnose_photo,
    ),
    Scenario(
        "manual-searcher",
        "gpt-4o-mini",
        "You find the handbook's page for a complaint.",
        "Why does my bike scream when I slow down?",
        _advise_on_brakes,
        prefers_langgraph=True,
    ),
)
