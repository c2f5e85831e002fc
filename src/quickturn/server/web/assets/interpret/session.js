import { decode, Refusal, Socket, Uplink } from "../client/quickturn.js";
import { explain, tell } from "../ui/notices.js";
import { checkServer, report, server, whyNoSocket } from "../ui/server.js";
import { word } from "./words.js";

const PROBE = { type: "session.update", session: {} };
const HOPELESS_TRIES = 4;

/**
 * A live translation, from Start to Stop. After a break it opens a new session and sends what it
 * heard meanwhile. `onState` gets "starting", "listening", "reconnecting", "finishing" and "idle".
 */
export class Session {
  #parts;
  #socket;
  #state;
  #sentence = "";

  /** `settings()` gives the protocol's session. */
  constructor(parts) {
    this.#parts = parts;
    this.uplink = new Uplink("session.input_audio_buffer.append", parts.onThrifty);
    this.#socket = new Socket({
      url: () => `v1/realtime/translations?user=${server.user}`,
      key: server.key,
      onOpen: () => this.configure(),
      onEvent: (event) => this.#follow(event),
      onDrop: (tries) => this.#drop(tries),
      onEnd: () => this.close(),
    });
    this.#enter("starting");
  }

  configure() {
    this.#socket.send({ type: "session.update", session: this.#parts.settings() });
  }

  /** The last words are still translated. */
  finish() {
    if (this.#state !== "listening") return this.close();
    this.#socket.probe = null;
    this.#socket.send({ type: "session.close" });
    this.#enter("finishing");
  }

  close() {
    this.#socket.close();
    this.#endLines();
    this.#enter("idle");
  }

  #enter(state) {
    this.#parts.onState((this.#state = state));
  }

  #follow(event) {
    const { heard, translated, minutes, player, onHeard } = this.#parts;
    const { type, delta, text, language, ended } = event;
    const said = event.said && {
      text: event.said.text,
      startAt: this.uplink.capturedAt(event.said.start_ms),
      endAt: this.uplink.capturedAt(event.said.end_ms),
    };
    switch (type) {
      case "session.updated":
        if (this.#state === "listening" || this.#state === "finishing") return;
        this.#socket.probe = PROBE;
        this.uplink.attach(this.#socket);
        return this.#enter("listening");
      case "session.input_transcript.delta":
        return heard.commit(delta, language);
      case "session.output_transcript.delta":
        this.#sentence += delta;
        return translated.commit(delta, language);
      case "quickturn.input_transcript.tentative":
        if (said) {
          minutes.hear(said);
          onHeard();
        }
        heard.guess(text, language);
        if (!ended) return;
        minutes.pause();
        return heard.endLine();
      case "quickturn.output_transcript.tentative":
        translated.guess(text, language);
        if (!ended) return;
        if (said) minutes.translate(said, this.#sentence.trim());
        this.#sentence = "";
        return translated.endLine();
      case "session.output_audio.delta":
        return this.#parts.aloud() && player.play(decode(delta));
      case "quickturn.utterance.timing": {
        const first_token_ms = performance.now() - this.uplink.capturedAt(event.audio_end_ms);
        return first_token_ms > 0 && report({ trace_id: event.trace_id, first_token_ms });
      }
      case "error":
        tell(explain(new Refusal(event.error.message)));
        if (this.#state === "starting" || this.#state === "reconnecting") this.close();
    }
  }

  #drop(tries) {
    if (this.#state === "finishing") return this.close();
    this.#socket.probe = null; // a new session may take long to load its models
    this.uplink.detach();
    this.#endLines();
    this.#enter("reconnecting");
    if (!tries) checkServer();
    if (tries === HOPELESS_TRIES) whyNoSocket().then((why) => why && tell(word(why)));
  }

  #endLines() {
    const { heard, translated, minutes } = this.#parts;
    heard.endLine();
    translated.endLine();
    minutes.pause();
    this.#sentence = "";
  }
}
