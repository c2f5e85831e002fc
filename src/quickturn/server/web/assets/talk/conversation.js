import { Socket, Uplink } from "../client/quickturn.js";
import { explain, tell } from "../ui/notices.js";
import { checkServer, server, whyNoSocket } from "../ui/server.js";
import { History } from "./history.js";
import { Reply } from "./reply.js";
import { word } from "./words.js";

// We cancel, delete and repeat without first asking whether it is needed.
const HARMLESS = [
  "response_cancel_not_active",
  "item_retrieve_invalid_item_id",
  "item_not_found",
  "item_id_in_use",
];
const PROBE = { type: "conversation.item.retrieve", item_id: "probe" };
const WORDLESS_MS = 2000; // a sound that has become no turn by now was noise
const HOPELESS_TRIES = 4;
const READ_AHEAD_CHARACTERS = 4000; // a longer message is not sent again at every key

/** A Realtime session that outlives its sockets. `onChange` follows its `state`. */
export class Conversation {
  uplink = new Uplink("input_audio_buffer.append", () => this.setThrifty(true));
  #parts;
  #history;
  #socket = null;
  #sessionId = null;
  #ready = false;
  #dropped = false;
  #reply = null;
  #adopted = new Set();
  #spokeAt;

  constructor({ log, onEdit, ...parts }) {
    const send = (event) => this.#ready && this.#socket.send(event);
    this.#parts = { ...parts, send, onAgain: () => this.#again() };
    this.#history = new History(log, onEdit);
  }

  get state() {
    if (this.#dropped) return "waiting";
    if (this.#parts.player.playing) return "speaking";
    if (!this.#reply || (this.#reply.done && !this.#reply.line.busy)) return "idle";
    return this.#reply.line.text ? "speaking" : "thinking";
  }

  open() {
    const showing = (method) => (news) => {
      method.call(this, news);
      this.#parts.onChange();
    };
    this.#socket ??= new Socket({
      url: () =>
        `v1/realtime?user=${server.user}${this.#sessionId ? `&session_id=${this.#sessionId}` : ""}`,
      key: server.key,
      onEvent: showing(this.#follow),
      onDrop: showing(this.#drop),
      onEnd: showing(this.#end),
    });
  }

  /** Lets the model read a message that is still being typed. */
  type(text) {
    if (this.#ready && !this.#socket.backlogBytes && text.length <= READ_AHEAD_CHARACTERS)
      this.#socket.send({ type: "quickturn.typing", text: text.toWellFormed?.() ?? text });
  }

  write(text, spoken) {
    this.interrupt();
    this.#history.typed(text);
    this.#expect({ since: performance.now(), spoken, typed: true });
  }

  interrupt() {
    const reply = this.#reply;
    this.#reply = null;
    reply?.interrupt();
    if (reply && !reply.responseId && !reply.line.text) this.#history.remove(reply.line);
  }

  /** Takes back a line and all that came after it. */
  withdraw(line) {
    this.interrupt();
    for (const later of this.#history.lines.slice(this.#history.lines.indexOf(line))) {
      this.#history.remove(later);
      this.#history.disown(later.id);
    }
    this.#catchUp();
  }

  setThrifty(thrifty) {
    this.uplink.thrifty = thrifty;
    // The server's echo canceller needs unbroken sound. The browser's is on in any case.
    const session = { type: "realtime", quickturn: { cancel_echo: !thrifty } };
    this.#parts.send({ type: "session.update", session });
    this.#parts.onChange();
  }

  restart() {
    this.interrupt();
    for (const line of this.#history.lines) this.#history.remove(line);
    this.#socket?.close();
    this.#forgetSession();
  }

  #expect(wait) {
    this.#reply = new Reply(this.#parts, wait);
    this.#history.add(this.#reply.line);
    this.open();
    this.#catchUp();
  }

  #again() {
    const last = this.#history.lines.at(-1);
    if (last.role === "assistant") this.withdraw(last);
    this.#expect({ since: performance.now(), spoken: this.#parts.aloud(), typed: true });
    this.#parts.onChange();
  }

  #catchUp() {
    if (!this.#ready) return;
    const due = this.#reply?.ask && !this.#reply.asked && !this.#reply.done;
    if (due) this.#socket.send({ type: "response.cancel" }); // one may have begun unknown to us
    for (const event of this.#history.news()) this.#socket.send(event);
    if (due) this.#reply.asked = this.#socket.send(this.#reply.request);
  }

  #follow(event) {
    const [history, { type, item, item_id: id, response }] = [this.#history, event];
    if ((response?.id ?? event.response_id ?? false) === this.#reply?.responseId)
      this.#reply.follow(event);
    switch (type) {
      case "session.created":
        return this.#begin(event.session.id);
      case "input_audio_buffer.speech_started":
        return this.interrupt();
      case "quickturn.transcript.partial":
        return event.text && history.spoken(id).write(event.text, { partial: true });
      case "input_audio_buffer.speech_stopped":
        this.#spokeAt = this.uplink.capturedAt(event.audio_end_ms);
        return setTimeout(
          () => history.find(id)?.partial && history.remove(history.find(id)),
          WORDLESS_MS,
        );
      case "input_audio_buffer.committed":
        history.spoken(id).partial = false;
        return this.#reply && !this.#reply.done ? null : this.#expect({ since: this.#spokeAt });
      case "conversation.item.input_audio_transcription.completed":
        return history.find(id)?.write(event.transcript);
      case "conversation.item.added":
        return Object.assign(history.find(item.id) ?? {}, { unconfirmed: false });
      case "response.created":
        return this.#adopt(response);
      case "response.done":
        if (!this.#adopted.delete(response.id))
          response.output.forEach(({ id }) => history.disown(id));
        return this.#catchUp();
      case "conversation.item.truncated":
        return this.#parts.send({ type: "conversation.item.retrieve", item_id: id });
      case "conversation.item.retrieved":
        return history
          .find(item.id)
          ?.settle?.(item.content[0].transcript ?? "", word("interrupted"));
      case "conversation.item.deleted":
        // The server also drops its oldest items, which the reader may want to keep.
        return (
          history.lines.slice(-4).some((line) => line.id === id) && history.remove(history.find(id))
        );
      case "quickturn.call.hung_up":
        return this.#parts.onHangUp(word("ended"));
      case "error":
        return this.#fail(event.error);
    }
  }

  #begin(sessionId) {
    const resumed = sessionId === this.#sessionId;
    [this.#sessionId, this.#ready, this.#dropped] = [sessionId, true, false];
    this.#socket.probe = PROBE;
    if (this.uplink.thrifty) this.setThrifty(true);
    this.#history.doubt({ everything: !resumed });
    this.#catchUp();
    this.uplink.attach(this.#socket, { resumed });
  }

  /** A response that answers an ask which has been taken back belongs to no line. */
  #adopt(response) {
    const ask = response.metadata?.ask ?? null;
    if (!ask && (!this.#reply || this.#reply.done)) this.#expect({}); // such as a greeting
    if (this.#reply?.ask !== ask || this.#reply.responseId) return;
    this.#adopted.add(response.id);
    this.#reply.begin(response);
  }

  #fail(error) {
    if (HARMLESS.includes(error.code)) return;
    if (!this.#ready && this.#sessionId && error.code === "not_found") return;
    if (this.#reply && !this.#reply.responseId) this.#reply.fail(error);
    else tell(explain(error));
  }

  #drop(tries) {
    [this.#ready, this.#dropped] = [false, true];
    this.uplink.detach();
    if (this.#reply && !this.#reply.done) {
      this.#history.disown(this.#reply.line.id);
      this.#reply.rewind();
    }
    if (!tries) checkServer();
    if (tries === HOPELESS_TRIES) whyNoSocket().then((why) => why && tell(word(why)));
  }

  /** A session that has expired is replaced, and the new one is told what was said. */
  #end() {
    const expired = this.#sessionId && !this.#ready;
    this.#forgetSession();
    if (expired) return this.open();
    if (!this.#reply?.done) this.interrupt();
    this.#parts.onHangUp();
  }

  #forgetSession() {
    [this.#socket, this.#sessionId, this.#ready, this.#dropped] = [null, null, false, false];
    this.uplink.detach();
  }
}
