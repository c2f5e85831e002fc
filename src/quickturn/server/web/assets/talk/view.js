// Talk: a conversation by voice or keyboard, with a face.

import { Player } from "../client/quickturn.js";
import { button, emptyState, iconButton, textBox, toggle } from "../ui/controls.js";
import { el } from "../ui/element.js";
import { levelMeter, listen } from "../ui/listening.js";
import { notify, tell } from "../ui/notices.js";
import { scroller } from "../ui/scroller.js";
import { stored } from "../ui/stored.js";
import { Conversation } from "./conversation.js";
import { Face } from "./face.js";
import { word } from "./words.js";

const TAIL_POLL_MS = 100;

export default function talkView() {
  const player = new Player();
  const face = new Face(player);
  const showLevel = levelMeter(face.node);
  const muted = stored("muted", false, { lasting: true });
  let stopListening = null;
  let timer;

  const log = el(".log", { role: "log" });
  const pane = scroller(
    word("transcript"),
    el(".column", log, emptyState(word("welcome"), word("welcomeDetail"))),
  );
  const box = textBox(word("message"), send);
  const state = el("p.state");
  const microphone = iconButton("microphone", word("microphone"), pressMicrophone, ".microphone");
  const stop = iconButton("stop", word("stop"), interrupt);
  const aloud = toggle(word("aloud"), !muted.read(), (on) => muted.write(!on), "speaker");
  const thrifty = toggle(word("thrifty"), false, (on) => conversation.setThrifty(on), "leaf");
  const conversation = new Conversation({
    ...{ log, player, face, onEdit, onHangUp },
    aloud: () => aloud.pressed,
    onChange: render,
  });
  const view = el(
    ".talk",
    { onkeydown: ({ key }) => key === "Escape" && interrupt() },
    el(
      ".stage",
      face.node,
      state,
      el(
        ".chips",
        aloud,
        thrifty,
        button(word("restart"), restart, { look: ".chip", symbol: "plus" }),
      ),
    ),
    pane,
    el(
      ".dock",
      microphone,
      el(".box", box, stop, iconButton("send", word("send"), send, ".primary")),
    ),
  );

  function render() {
    const busy = conversation.state !== "idle";
    const mood = busy || !stopListening ? conversation.state : "listening";
    if (view.dataset.mood !== mood) [view.dataset.mood, state.textContent] = [mood, word(mood)];
    microphone.ariaPressed = Boolean(stopListening);
    stop.disabled = !busy;
    thrifty.pressed = conversation.uplink.thrifty;
    clearTimeout(timer);
    if (busy) timer = setTimeout(render, TAIL_POLL_MS); // sound and words outlast the last event
  }

  function send() {
    const text = box.value.trim();
    if (!text) return;
    box.value = "";
    tell("");
    player.wake();
    conversation.write(text, aloud.pressed);
    pane.follow();
    render();
  }

  function interrupt() {
    conversation.interrupt();
    render();
  }

  function onEdit(line) {
    conversation.withdraw(line);
    box.value = [line.text, box.value].filter(Boolean).join("\n");
    box.focus();
    render();
  }

  function pressMicrophone() {
    if (stopListening) {
      conversation.interrupt();
      return onHangUp();
    }
    const onFrame = (samples, capturedAt) => {
      conversation.uplink.hear(samples, capturedAt);
      showLevel(samples);
    };
    stopListening = listen({ onFrame, onStop: onHangUp });
    player.wake();
    conversation.open();
    render();
  }

  function onHangUp(farewell) {
    stopListening?.();
    stopListening = null;
    if (farewell) notify("call", farewell, { look: ".news" });
    render();
  }

  function restart() {
    conversation.restart();
    if (stopListening) conversation.open();
    render();
  }

  box.addEventListener("input", () => conversation.open(), { once: true }); // ready by the time of Enter
  box.addEventListener("input", () => conversation.type(box.value));
  setTimeout(() => player.prepare());
  render();
  return view;
}
