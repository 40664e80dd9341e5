// The stream of server-sent events that says when something has changed.
//
// A browser allows a host six connections in all, so a few windows that each held one would stall
// every page and action. Only the window that was used last holds the stream. The others poll.

const RETRY_MS = 2_000;
const windows = new BroadcastChannel("event-stream");
let source;
let retry;

export const isListening = () => source !== undefined;

// `onEvent` is also called when the stream fails, or passes to another window.
export function listen(url, onEvent) {
  function close() {
    source?.close();
    source = undefined;
    clearTimeout(retry);
  }

  function connect() {
    close();
    if (document.hidden) return;
    source = new EventSource(url);
    // A browser gives up for good on an answer that is an error, such as a proxy's.
    source.addEventListener("error", () => (retry = setTimeout(connect, RETRY_MS)));
    source.addEventListener("open", () => clearTimeout(retry));
    for (const name of ["ready", "change", "error"]) source.addEventListener(name, onEvent);
  }

  function takeOver() {
    if (!document.hidden) windows.postMessage("taken");
    connect();
  }

  windows.addEventListener("message", (event) => {
    close();
    onEvent(event);
  });
  document.addEventListener("visibilitychange", takeOver);
  addEventListener("focus", () => isListening() || takeOver());
  takeOver();
}
