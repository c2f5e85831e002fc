import { streamEvents } from "../client/quickturn.js";
import { button, copyButton, iconButton, textBox, typingDots } from "../ui/controls.js";
import { el, put } from "../ui/element.js";
import { explain } from "../ui/notices.js";
import { asking, checkServer, report, request, traceOf } from "../ui/server.js";
import { Card } from "./card.js";
import { withFacts } from "./facts.js";
import { recent } from "./recent.js";
import { word } from "./words.js";

/** A text and its translation, which streams in and can be corrected. */
export class Message extends Card {
  #original = el("p.original", { dir: "auto" });
  #translation = el("p.translation", { dir: "auto" });

  constructor(state, thread) {
    super({ translation: "", facts: [], ...state }, thread);
    this.body.append(this.#original, this.#translation);
    this.#draw();
  }

  tools() {
    const reword = iconButton(
      "back",
      word("editOriginal"),
      () => this.thread.takeBack(this),
      ".quiet",
    );
    if (!this.state.translation) return [reword];
    const correct = iconButton("edit", word("editTranslation"), () => this.#edit(), ".quiet");
    const copy = copyButton(() => this.state.translation);
    return [copy, correct, reword];
  }

  async work(signal) {
    const { state } = this;
    const { text: q, source, target, glossary, conversation } = state;
    const [began, measured] = [performance.now(), { retries: 0 }];
    let [parts, settled] = ["", false];
    Object.assign(state, { translation: "", facts: [] });
    // The original has about the shape of its translation, so it serves as the skeleton.
    put(this.#translation, el("span.skeleton", { "aria-hidden": true, "data-text": q }));
    const events = streamEvents("translate/stream", {
      ...asking({ body: { q, source, target, glossary, conversation }, signal }),
      isLast: ({ event }) => event === "done",
      onResponse: ({ headers }) => (measured.trace_id = traceOf(headers.get("traceparent"))),
      onDrop: () => this.#doWithout(measured.retries++),
    });
    for await (const { event, data } of events) {
      if (event === "reset") [parts, settled, state.facts] = ["", false, []];
      if (event === "fact") state.facts.push(data);
      if (event === "part") parts += data.text;
      if (event === "correction") this.#hold();
      settled ||= "translatedText" in data;
      state.translation = data.translatedText ?? (parts || state.translation);
      measured.first_token_ms ??= performance.now() - began;
      this.#note(event, data);
      this.#draw({ growing: !settled });
      if (event === "draft") this.showTools();
    }
    recent.add(state);
    const retries = Math.min(measured.retries, 1000);
    report({ ...measured, retries, total_ms: performance.now() - began });
  }

  cancel() {
    super.cancel();
    this.#draw();
  }

  offerAgain(reason) {
    this.#draw();
    super.offerAgain(reason);
  }

  #note(event, { detectedLanguage, model, repaired, in_doubt: inDoubt, served_by: servedBy }) {
    const needsLook = repaired || inDoubt;
    const { state } = this;
    if (detectedLanguage)
      this.thread.sides.noteDetected((state.source = detectedLanguage.language));
    if (event === "correction") state.note = word("corrected", servedBy ?? model);
    if (event === "done") {
      const remote = servedBy !== "local" && servedBy;
      state.note ||=
        model === "memory" ? word("remembered") : needsLook ? word("repaired") : remote || "";
    }
    this.label(event === "draft" ? word("refining") : state.note);
  }

  #doWithout(tries) {
    if (!tries) checkServer();
    const known = recent.find(this.state);
    this.label(word(known ? "offlineCopy" : "reconnecting"));
    if (!known || this.state.translation) return;
    this.state.translation = known;
    this.#draw();
    this.showTools();
  }

  /** A correction fades in, in the room that the draft had. */
  #hold() {
    this.#translation.style.minHeight = `${this.#translation.offsetHeight}px`;
    this.#translation.classList.add("corrected");
  }

  #draw({ growing = false } = {}) {
    const { text, translation, facts, source, target } = this.state;
    put(this.#original, withFacts(text, facts));
    put(this.#translation, withFacts(translation, facts), growing && typingDots());
    [this.#original.lang, this.#translation.lang] = [source === "auto" ? "" : source, target];
  }

  #edit() {
    if (!this.#translation.isConnected) return;
    this.cancel(); // the user's words win over a correction that is still to come
    this.complain("");
    const close = () => {
      editor.replaceWith(this.#translation);
      this.node.querySelector("button").focus();
    };
    const save = async () => {
      const { state } = this;
      const [{ source, target, text }, translation] = [state, box.value.trim()];
      if (!translation) return;
      Object.assign(state, { translation, done: true, note: "" });
      this.#draw();
      this.label(word("saving"));
      close();
      try {
        await request("memory", { body: { source, target, text, translation } });
        state.note = word("saved");
      } catch (error) {
        this.complain(explain(error));
      }
      recent.add(state);
      this.label(state.note);
      this.thread.save();
    };
    const box = Object.assign(textBox(word("editTranslation"), save), {
      value: this.state.translation,
    });
    const buttons = el(
      ".row",
      button(word("cancel"), close),
      button(word("save"), save, { look: ".primary" }),
    );
    const editor = el(
      ".editor",
      { onkeydown: ({ key }) => key === "Escape" && close() },
      box,
      buttons,
    );
    this.#translation.replaceWith(editor);
    box.focus();
  }
}
