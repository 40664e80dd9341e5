"""Plays the shop. Of its seven orders five are paid, one is withdrawn and one is never paid."""

from headrace import Client


def send(client: Client) -> None:
    def pay(order: str, cents: int) -> None:
        client.produce("shop.payments", {"order": order, "cents": cents}, key=order)

    pay("A-1", 1250)  # a payment may well be written before its order
    for number in range(1, 8):
        order = f"A-{number}"
        client.produce("shop.orders", {"id": order, "status": "placed"}, key=order)
    for number in range(2, 6):
        pay(f"A-{number}", 100 * number)
    client.produce("shop.orders", {"id": "A-6", "status": "withdrawn"}, key="A-6")


if __name__ == "__main__":
    with Client() as client:
        send(client)
