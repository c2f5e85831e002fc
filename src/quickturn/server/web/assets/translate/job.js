import { Refusal, streamEvents } from "../client/quickturn.js";
import { button, icon, saveFile } from "../ui/controls.js";
import { el, put } from "../ui/element.js";
import { explain } from "../ui/notices.js";
import { asking, request } from "../ui/server.js";
import { newId } from "../ui/stored.js";
import { Card } from "./card.js";
import { Transfer } from "./transfer.js";
import { word } from "./words.js";

const LIMIT_BYTES = 100e6;
const ENDINGS = ["done", "failed", "cancelled"];

/** A document, which the server translates as a job. A reload picks it up by the job's id. */
export class Job extends Card {
  #file;
  #transfer = new Transfer();
  #foot = el(".foot");
  #gist = el(".gist");

  constructor(state, thread, file) {
    super(state, thread);
    this.#file = file;
    this.body.append(el("p.name", icon("file"), el("span", state.name)), this.#foot, this.#gist);
    if (state.done) this.#offerDownload();
  }

  async work(signal) {
    const { state } = this;
    put(this.#foot, this.#transfer.node);
    this.#transfer.show("uploading", 0);
    if (!state.job) {
      const [{ target, source, glossary }, headers] = [state, { "Idempotency-Key": newId() }];
      const fields = { file: this.#file, source, target, glossary };
      state.job = JSON.parse(
        await this.#transfer.send("jobs", fields, LIMIT_BYTES, () => ({ signal, headers })),
      ).id;
      this.thread.save();
    }
    const events = streamEvents(`jobs/${state.job}/events`, {
      ...asking({ signal }),
      isLast: ({ data }) => ENDINGS.includes(data.status),
      onDrop: () => this.#transfer.show("reconnecting"),
    });
    let job;
    for await (const { event, data } of events) if (event !== "reset") this.#show((job = data));
    if (job.status === "done") {
      state.review = job.review;
      return this.#offerDownload();
    }
    state.job = null;
    throw new Refusal(job.error?.message ?? word("cancelled"));
  }

  cancel() {
    if (this.running) this.#deleteJob();
    super.cancel();
  }

  discard() {
    super.discard();
    this.#deleteJob();
  }

  #deleteJob() {
    if (this.state.job) request(`jobs/${this.state.job}`, { method: "DELETE" }).catch(() => {});
    this.state.job = null;
  }

  offerAgain(reason) {
    put(this.#foot);
    if (this.#file || this.state.job) super.offerAgain(reason);
    else this.complain(reason);
  }

  #show({ status, stage, progress, seconds_remaining: left, source, title, terms, facts }) {
    const doing = status === "queued" ? status : stage === "finished" ? "writing" : stage;
    this.#transfer.show(doing, progress, left ? word("left", Math.ceil(left)) : "");
    this.state.source = source ?? this.state.source;
    this.label();
    put(
      this.#gist,
      title && el("p.translation", { dir: "auto" }, title.translation),
      facts.length > 0 &&
        el(
          "p.marks",
          facts.map(({ kind, text }) => el("mark", { title: word(kind) }, text)),
        ),
      terms.length > 0 &&
        el(
          "p.marks",
          terms.map(({ text, translation }) => el("span.tag", { title: text }, translation)),
        ),
    );
  }

  #offerDownload() {
    const download = async () => {
      this.label(word("working"));
      try {
        const response = await request(`jobs/${this.state.job}/result`);
        const [, escaped, plain] = /filename\*=utf-8''(.+)|filename="(.+)"/i.exec(
          response.headers.get("content-disposition"),
        );
        saveFile(await response.blob(), plain ?? decodeURIComponent(escaped));
      } catch (error) {
        this.complain(explain(error));
      }
      this.label();
    };
    put(this.#foot, button(word("download"), download, { look: ".primary", symbol: "download" }));
    if (this.state.review) this.#showReview(this.state.review);
  }

  #showReview({ already_in_target: wasInTarget, in_doubt: inDoubt, untranslated, repaired, items }) {
    if (wasInTarget) put(this.#gist, el("p.soft", word("wasInTarget")));
    if (!items.length) return;
    const lines = items.map(({ place, text, reason }) =>
      el("li", { dir: "auto", title: reason }, place ? `${place}: ${text}` : text),
    );
    const counts = word("toReview", inDoubt, untranslated, repaired);
    this.#gist.append(el("details.soft", el("summary", counts), el("ul", lines)));
  }
}
