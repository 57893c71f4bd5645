// Keeps a page's figures fresh, by fetching the page again and taking its live part.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 20000;

/**
 * Whether a change now would go unseen, or take away what the reader is using.
 * @param {HTMLElement} live
 * @returns {boolean}
 */
function mustWait(live) {
  const selection = getSelection();
  const isSelected = !!selection && !selection.isCollapsed && live.contains(selection.anchorNode);
  return document.hidden || isSelected || live.matches(":active");
}

/**
 * @param {HTMLElement} live
 * @returns {Promise<void>}
 */
async function refresh(live) {
  const response = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) {
    throw new Error((page.querySelector("h1") ?? page.body).textContent?.trim());
  }
  if (mustWait(live)) {
    return;
  }
  const links = () => [...live.querySelectorAll("a")];
  const focused = links().find((link) => link === document.activeElement)?.href;
  const scrolls = [...live.querySelectorAll(".card")].map((card) => card.scrollLeft);
  live.replaceChildren(...fresh.childNodes);
  live.querySelectorAll(".card").forEach((card, place) => (card.scrollLeft = scrolls[place] ?? 0));
  links()
    .find((link) => link.href === focused)
    ?.focus({ preventScroll: true });
}

const live = document.getElementById("live");
const stale = document.getElementById("stale");
while (live && stale) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  if (!mustWait(live)) {
    try {
      await refresh(live);
      stale.hidden = true;
    } catch (error) {
      const isSilent = error instanceof TypeError || error instanceof DOMException;
      const why = error instanceof Error && !isSilent ? error.message : "the node does not answer";
      stale.textContent = `These figures are out of date: ${why}`;
      stale.hidden = false;
    }
  }
}

export {};
