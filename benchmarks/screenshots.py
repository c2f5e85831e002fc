"""Screenshots of a shop's pages, taken with Chromium."""

import html
import shutil
from collections.abc import Sequence

from playwright.sync_api import sync_playwright

PHONE = (390, 844, 3)  # CSS width and height, and pixels to each

MESSAGES = (
    "Hello, I ordered a blue jacket last week and it has not arrived yet.",
    "I am sorry to hear that. Could you send me your order number?",
    "Sure, it is A-10293. I need it before Friday because I am going on a trip.",
    "Thank you. The parcel left our warehouse on Monday and is now at the local depot.",
    "Can you deliver it to my office instead?",
    "Yes, we can change the address for free. The driver will call you tomorrow morning.",
    "Great, thanks for your help!",
)
_STYLE = """
body { margin: 0; font: 16px/1.35 Arial, sans-serif; background: #eef0f3; color: #15171a }
header { background: #1f5fd0; color: white; padding: 14px 16px }
h1 { margin: 0; font-size: 22px } small { font-size: 13px }
main { display: flex; flex-direction: column; gap: 12px; padding: 14px }
p { margin: 0; padding: 10px 14px; border-radius: 16px; max-width: 72%; background: white;
    align-self: start }
p:nth-of-type(even) { align-self: end; background: #d3f5c4 }
time { align-self: center; font-size: 12px; color: #666 }
nav { display: flex; gap: 12px; padding: 0 14px }
b { flex: 1; padding: 12px; text-align: center; border-radius: 8px; background: #e2531b;
    color: white }
"""


def chat_page(messages: Sequence[str] = MESSAGES) -> str:
    bubbles = "".join(f"<p>{html.escape(message)}</p>" for message in messages)
    return (
        f"<style>{_STYLE}</style><header><h1>Customer support</h1>"
        "<small>We usually answer within a few minutes</small></header>"
        f"<main><time>Today at 14:30</time>{bubbles}</main>"
        "<nav><b>Track order</b><b>Close chat</b></nav>"
    )


def screenshot(page: str, screen: tuple[int, int, int] = PHONE) -> bytes:
    """A PNG of the whole page, however long."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        width, height, density = screen
        tab = browser.new_page(
            viewport={"width": width, "height": height}, device_scale_factor=density
        )
        tab.set_content(page)
        return tab.screenshot(full_page=True)
