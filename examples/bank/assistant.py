"""A bank's help line: quickturn serve --assistant examples/bank/assistant.py

Sign in on the keypad with 10011234# (customer 1001, PIN 1234). In `quickturn talk`, type the
digits and Enter; on the page, type "Keypad: 10011234". The accounts are made afresh at each start,
unless the environment variable BANK_DATABASE names a file.
"""

import hashlib
import hmac
import os
import sqlite3
import threading
from pathlib import Path
from typing import Any, Literal

from quickturn import Ask, Assistant, Call, Faq, Say, action, hang_up, lookup, transfer

HERE = Path(__file__).parent
MAX_FAILURES = 3
# A tool that returns this is called again after the sign-in.
SIGN_IN = Ask("First, please key in your customer number and your PIN, and then the hash key.")

database = sqlite3.connect(os.environ.get("BANK_DATABASE", ":memory:"), check_same_thread=False)
if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
    database.executescript((HERE / "accounts.sql").read_text())
one_at_a_time = threading.Lock()  # each tool runs in a thread of its own


def row(sql: str, *values: object) -> Any:
    with one_at_a_time, database:
        return next(iter(database.execute(sql, values).fetchall()), None)


@action(keypad=True)
def sign_in(call: Call) -> Say | Ask:
    """Caller ID can be forged, so the caller proves who they are. No model sees the keys."""
    customer, pin = call.keys[:4], call.keys[4:]
    call.state.clear()
    # The attempt is counted first, so that calls in parallel get no extra guesses.
    salt, stored = row(
        "UPDATE customers SET failures = failures + 1 WHERE id = ? AND failures < ?"
        " RETURNING salt, pin_hash",
        customer,
        MAX_FAILURES,
    ) or ("", "")
    given = hashlib.scrypt(pin.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16)
    if not hmac.compare_digest(given.hex(), stored):
        return Ask("That didn't match. Try again, or ask for a person.")
    row("UPDATE customers SET failures = 0 WHERE id = ?", customer)
    call.state["customer"] = customer
    return Say("Thank you, you are signed in.")


@lookup(
    "What is my balance?",
    "How much money do I have?",
    "How much is in my account?",
    unlike=["Transfer money to my savings"],
)
def balance(account: Literal["checking", "savings"], call: Call) -> Say | Ask:
    """Get the balance of one of the caller's accounts."""
    if not (customer := call.state.get("customer")):
        return SIGN_IN
    [cents] = row("SELECT cents FROM accounts WHERE customer = ? AND kind = ?", customer, account)
    return Say(f"Your {account} balance is ${cents / 100:,.2f}.")


@lookup("What was my last payment?", "My latest transaction", "What did I last buy?")
def last_payment(call: Call) -> Say | Ask:
    """Get the caller's most recent payment."""
    if not (customer := call.state.get("customer")):
        return SIGN_IN
    sql = "SELECT payee, cents FROM payments WHERE customer = ? ORDER BY day DESC LIMIT 1"
    payee, cents = row(sql, customer)
    return Say(f"Your last payment was ${cents / 100:,.2f} to {payee}.")


@lookup("Is my card blocked?", "Is it blocked now?", "Is my card still active?")
def card_status(call: Call) -> Say | Ask:
    """Find out whether the caller's card is blocked."""
    if not (customer := call.state.get("customer")):
        return SIGN_IN
    [blocked] = row("SELECT blocked FROM customers WHERE id = ?", customer)
    return Say("Your card is blocked." if blocked else "Your card is not blocked.")


@action(
    "Block my card",
    "Freeze my card",
    "Cancel my card",
    "I lost my card",
    "My card was stolen",
    confirm=True,
)
def block_card(call: Call) -> Say | Ask:
    """Block the caller's card."""
    if not (customer := call.state.get("customer")):
        return SIGN_IN
    [card] = row("UPDATE customers SET blocked = 1 WHERE id = ? RETURNING card", customer)
    return Say(f"Your card ending in {' '.join(card)} is blocked. A new one is on its way.")


assistant = Assistant(
    prompt="You answer a bank's help line, in one short sentence. Never guess an amount.",
    language="en",
    greeting="Welcome to the help line. Ask me a question, or sign in on the keypad.",
    fallback="Sorry, I don't know that. You can ask for a person.",
    fillers=["One moment.", "Let me check."],
    prefetch="support",
    tools=[
        sign_in,
        balance,
        last_payment,
        card_status,
        block_card,
        Faq(HERE / "faq", verbatim=True),
        transfer("+15555550100"),
        hang_up(),
    ],
)
