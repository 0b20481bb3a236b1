// The keyboard's place on a page. A list has no selection besides the focus.

const ROW = "[data-row]";

/** Moves the focus to the next or previous row, or else to the first in view. False if there is none. */
export function stepRow(step: 1 | -1): boolean {
  const rows = [...document.querySelectorAll<HTMLElement>(ROW)];
  const focused = document.activeElement;
  const own = focused?.closest(ROW) ?? focused?.closest("li, tr, details")?.querySelector(ROW);
  const next = own
    ? rows[rows.indexOf(own as HTMLElement) + step]
    : rows.find((row) => row.getBoundingClientRect().top >= 0);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
  return next !== undefined;
}

/** If nothing has the focus, gives it to `element`, or to the page where that has gone. */
export function reclaimFocus(element: Element | null): void {
  if (document.activeElement !== document.body) return;
  const heir = element?.isConnected && element !== document.body ? element : document.querySelector("main");
  (heir as HTMLElement | null)?.focus({ preventScroll: true });
}

/** Where someone was on a page. */
export interface Place {
  scroll: number;
  /** The address of the link that had the focus. */
  link?: string;
}

export function presentPlace(): Place {
  return {
    scroll: scrollY,
    link: document.activeElement?.closest("main a")?.getAttribute("href") ?? undefined,
  };
}

const OWN_MOVES = ["wheel", "keydown", "pointerdown"];
let giveUp = () => {};

/** Goes to `place` as soon as the page has it, unless the person moves first. */
export function returnTo({ scroll, link }: Place): void {
  giveUp();
  const attempt = () => {
    scrollTo(0, scroll);
    const found = link && document.querySelector<HTMLElement>(`main a[href="${CSS.escape(link)}"]`);
    if (found) found.focus({ preventScroll: true });
    else reclaimFocus(null);
    if (Math.abs(scrollY - scroll) < 1 && (found || !link)) giveUp();
  };
  const changes = new MutationObserver(attempt);
  const frame = requestAnimationFrame(attempt);
  const stop = () => {
    changes.disconnect();
    cancelAnimationFrame(frame);
    for (const move of OWN_MOVES) removeEventListener(move, stop);
  };
  giveUp = stop;
  changes.observe(document.body, { childList: true, subtree: true });
  for (const move of OWN_MOVES) addEventListener(move, stop, { passive: true });
}
