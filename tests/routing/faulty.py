"""A remote that fails on demand. It speaks OpenAI's, LibreTranslate's or DeepL's API."""

import asyncio
import json
import re
import threading

from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

WORDS = ("The", " capital", " of", " France", " is", " remote.")
REPLY = "".join(WORDS)
SLOW_S = 0.03
KNOWN = {
    "Thank you very much.": "Merci beaucoup.",
    "The parcel is here.": "Das Päckchen ist jetzt hier.",
    "It costs 49 dollars.": "Das kostet uns 49 Dollar.",
}


def translated(text):
    """Stand in for a translation: a known one, or German words and the text's numbers."""
    if text in KNOWN:
        return KNOWN[text]
    kept = re.findall(r"X?\d+", text)
    words = ["Das", "kommt", "wirklich", "aus", "der", "weiten", "Ferne", "zurück"]
    return " ".join([*words[: max(len(text.split()) - len(kept), 4)], *kept]) + "."


class Faulty:
    def __init__(self):
        self.host, self._run = "", 0
        self.reset()
        paths = {
            "/v1/models": ("openai", self._models),
            "/v1/chat/completions": ("openai", self._chat),
            "/languages": ("libretranslate", self._languages),
            "/translate": ("libretranslate", self._libretranslate),
            "/v2/usage": ("deepl", self._usage),
            "/v2/translate": ("deepl", self._deepl),
        }
        routes = [
            Route("/{run:int}" + p, self._endpoint(*how), methods=["GET", "POST"])
            for p, how in paths.items()
        ]
        self.app = Starlette(routes=routes)

    @property
    def url(self):
        return f"http://{self.host}/{self._run}/v1"

    def reset(self):
        """It gets a new path, so that what an earlier test left on its way does not count."""
        self._run += 1
        self.api, self.fault, self.words = "openai", None, WORDS
        self.translate, self.finish_reason = translated, None
        self.bodies, self.headers, self.pings = [], [], 0
        self.dropped, self.go = threading.Event(), threading.Event()

    @property
    def asked(self):
        """Without the trials of an open breaker."""
        return [b for b in self.bodies if b.get("max_tokens") != 2 and "OK." not in json.dumps(b)]

    def _endpoint(self, api, answer):
        async def endpoint(request):
            if api != self.api or request.path_params["run"] != self._run:
                return JSONResponse({"error": "Not found"}, 404)
            self.pings += request.method == "HEAD"
            if request.method != "POST":
                return answer(None)
            self.bodies.append(body := await request.json())
            self.headers.append(request.headers)
            if isinstance(self.fault, tuple):
                return JSONResponse(
                    {"error": {"message": self.fault[1]}}, self.fault[0], *self.fault[2:]
                )
            await asyncio.sleep(SLOW_S * (self.fault == "slow"))
            while self.fault == "hang" and not self.go.is_set():
                if await request.is_disconnected():
                    self.dropped.set()
                    break
                await asyncio.sleep(0.005)
            return answer(body)

        return endpoint

    def _models(self, _):
        return JSONResponse({"data": [{"id": "large"}]})

    def _languages(self, _):
        return JSONResponse([{"code": "en", "targets": ["de"]}])

    def _usage(self, _):
        return JSONResponse({"character_count": 0})

    def _libretranslate(self, body):
        return JSONResponse({"translatedText": [*map(self.translate, body["q"])]})

    def _deepl(self, body):
        return JSONResponse({"translations": [{"text": self.translate(t)} for t in body["text"]]})

    def _chat(self, body):
        fault, words, dropped = self.fault, self.words, self.dropped
        if (last := body["messages"][-1]["content"]).count("Translate the following"):
            words = [self.translate(last.rpartition("\n")[2])]

        async def events():
            for word in words[:-1] if fault in ("die", "stall") else words:
                delta = {"content": word} if isinstance(word, str) else word
                yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"
            if self.finish_reason:
                choice = {"delta": {}, "finish_reason": self.finish_reason}
                yield f"data: {json.dumps({'choices': [choice]})}\n\n"
            if fault == "linger":
                yield "data: [DONE]\n\n"
            if fault in ("stall", "linger"):
                try:
                    await asyncio.Event().wait()
                finally:
                    dropped.set()
            if fault != "die":
                yield "data: [DONE]\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")
