const MAX_DELAY = 30_000;
/** The pause is at least this many times the work, so a slow gateway or a long list is asked less. */
const REST_FACTOR = 5;

/**
 * Repeats `work` until `signal` ends, never twice at once and not while the tab is hidden.
 * `delay` gives the pause in milliseconds, and `onOutcome` hears of each error, or null.
 * Returns a function that has it run again now.
 */
export function poll(work, { delay, signal, onOutcome }) {
  let timer;
  let failures = 0;
  let isRunning = false;
  let isWantedAgain = false;

  async function run() {
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    isWantedAgain = isRunning;
    if (isRunning) return;
    isRunning = true;
    const began = performance.now();
    let failure = null;
    try {
      await work();
    } catch (error) {
      failure = error;
    }
    isRunning = false;
    if (signal.aborted) return;
    failures = failure ? failures + 1 : 0;
    onOutcome(failure);
    const pause = Math.max(delay() * 1.5 ** failures, (performance.now() - began) * REST_FACTOR, (failure?.retryAfter ?? 0) * 1000);
    timer = setTimeout(run, isWantedAgain ? 0 : Math.min(pause, MAX_DELAY));
  }

  document.addEventListener("visibilitychange", run, { signal });
  timer = setTimeout(run);
  return run;
}
