const FIRST_MS = 100;
const LONGEST_MS = 3000;

/** The pause before another try. It ends early when the network returns or `signal` aborts. */
export async function backoff(tries, signal, atLeastS = 0) {
  const over = new AbortController();
  await new Promise((resolve) => {
    setTimeout(resolve, Math.max(Math.min(FIRST_MS * 2 ** tries, LONGEST_MS), atLeastS * 1000));
    addEventListener("online", resolve, { signal: over.signal });
    signal?.addEventListener("abort", resolve, { signal: over.signal });
  });
  over.abort();
}
