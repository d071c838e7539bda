"""The shop's systems, as tools."""

import outrider
from outrider_demo import pace
from outrider_demo.chat import Json

_ORDERS = {
    "B-2041": {"item": "rear wheel, 28 inch", "price": 129.0, "shipping": 6.5, "state": "delivered"},
    "B-1877": {"item": "steel touring frame", "price": 840.0, "shipping": 0.0, "state": "delivered"},
    "B-3300": {"item": "12 cargo bikes", "price": 28800.0, "shipping": 0.0, "state": "being built"},
}


@outrider.tool
def find_order(order_id: str) -> Json:
    pace.pause(0.4)
    return {"order_id": order_id, **_ORDERS[order_id]}


@outrider.tool
def work_out_refund(price: float, shipping: float) -> Json:
    pace.pause(0.2)
    return {"amount": price + shipping}


@outrider.tool
def pay_back(order_id: str, amount: float) -> Json:
    pace.pause(0.6)
    return {"receipt": f"R-{order_id}", "paid": amount}


@outrider.tool
def free_workshop_slots(bikes: int) -> Json:
    pace.pause(0.5)
    return {"first_day": "Tuesday", "days": -(-bikes // 4)}


@outrider.tool
def track_parcel(parcel_id: str) -> Json:
    pace.pause(2)
    raise TimeoutError(f"the carrier did not answer about {parcel_id}")


@outrider.tool
def check_stock(part: str, size: str) -> Json:
    pace.pause(0.3)
    return {"part": part, "size": size, "state": "count pending, ask again"}
