// A stream of server-sent events that is open only while its tab is visible. A browser allows a host
// six connections in all, so a few tabs in the background would otherwise stall every page.

const RETRY_MS = 2_000;

export function listen(url, prepare, signal) {
  let source;
  let retry;

  function reconnect() {
    source?.close();
    clearTimeout(retry);
    if (document.hidden || signal?.aborted) return;
    source = new EventSource(url);
    // A browser gives up for good on an answer that is an error, such as a proxy's.
    source.addEventListener("error", () => (retry = setTimeout(reconnect, RETRY_MS)));
    source.addEventListener("open", () => clearTimeout(retry));
    prepare(source);
  }

  document.addEventListener("visibilitychange", reconnect, { signal });
  signal?.addEventListener("abort", reconnect);
  reconnect();
}
