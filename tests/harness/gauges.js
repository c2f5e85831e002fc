// Runs before the page's own code, and notes what it shows, sends and plays.

const gauges = (window.gauges = {
  shifted: 0,
  paints: [],
  words: [],
  deltas: [],
  sent: [],
  played: [],
});
const observe = (type, note) =>
  new PerformanceObserver((list) => list.getEntries().forEach(note)).observe({
    type,
    durationThreshold: 16,
  });

// Every shift counts but those of typing and of the frame that shows the sent message. The web
// vital would also forgive the next half second, which is when a quick reply comes.
let countFrom = 0;
observe(
  "layout-shift",
  ({ startTime, value }) => (gauges.shifted += startTime > countFrom ? value : 0),
);
gauges.pauseUntilEnter = () => {
  countFrom = Infinity;
  gauges.feedback("keydown").then(({ at, ms }) => (countFrom = at + ms));
};
observe("event", ({ name, startTime, duration }) =>
  gauges.paints.push({ name, at: startTime, duration }),
);

// From an input to the end of the first frame that shows a change.
gauges.feedback = (type) =>
  new Promise((resolve) => {
    const onInput = ({ timeStamp: at }) => {
      const changes = new MutationObserver(() => {
        changes.disconnect();
        requestAnimationFrame(() =>
          scheduler.postTask(() => resolve({ at, ms: performance.now() - at }), {
            priority: "user-blocking",
          }),
        );
      });
      changes.observe(document.body, {
        subtree: true,
        childList: true,
        attributes: true,
        characterData: true,
      });
    };
    addEventListener(type, onInput, { capture: true, once: true });
  });

// The frame in which each word of the last reply first stood on the screen.
gauges.watchWords = () => {
  const look = (now) => {
    const text = document.querySelector(".assistant:last-child .words")?.textContent ?? "";
    while (gauges.words.length < (text.match(/\S+/g)?.length ?? 0)) gauges.words.push(now);
    requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
};

const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (text) {
  if (!this.watched) {
    this.watched = true;
    this.addEventListener("message", ({ data, timeStamp }) => {
      if (/^\{"type":"response\.output_(text|audio_transcript)\.delta"/.test(data))
        gauges.deltas.push(timeStamp);
    });
  }
  if (text.includes("input_audio_buffer.append")) gauges.sent.push({ at: performance.now(), text });
  send.call(this, text);
};

const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  const samples = this.buffer.getChannelData(0);
  const perMs = this.buffer.sampleRate / 1000;
  gauges.played.push({
    lengthMs: samples.length / perMs,
    onsetMs: samples.findIndex((sample) => Math.abs(sample) > 0.02) / perMs,
  });
  start.call(this, when);
};
