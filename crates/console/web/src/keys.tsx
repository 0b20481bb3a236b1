// Keyboard shortcuts.

import type { JSX } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { stepRow } from "./focus";
import { go } from "./router";
import { Dialog } from "./ui";

const PLACES: Record<string, string> = { i: "/inbox", f: "/", s: "/sets", d: "/graph", t: "/terminals" };
const HELP = [
  ["/", "Search"],
  ["j  k", "Next and previous row of a list"],
  ["Enter", "Open it"],
  ["g i", "Inbox"],
  ["g f", "Fleet"],
  ["g s", "Sets"],
  ["g d", "Dependencies"],
  ["g t", "Terminals"],
  ["Ctrl+Shift+L", "Leave a shell's keyboard"],
  ["?", "This list"],
];

/** Calls `pressed` for keys that are not being typed into something. It returns whether it took one. */
export function useKeys(pressed: (key: string) => boolean): void {
  const latest = useRef(pressed);
  latest.current = pressed;
  useLayoutEffect(() => {
    const listen = (event: KeyboardEvent) => {
      const isTyping =
        event.target instanceof Element &&
        event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
      if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && latest.current(event.key))
        event.preventDefault();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
}

export function Shortcuts(): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const previous = useRef("");
  useKeys((key) => {
    const place = previous.current === "g" ? PLACES[key] : undefined;
    previous.current = key;
    if (place) go(place);
    if (key === "j" || key === "k") return stepRow(key === "j" ? 1 : -1);
    if (key === "?") setOpen(true);
    if (key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
    return place !== undefined || key === "?" || key === "/";
  });
  return (
    <>
      <button type="button" class="quiet" onClick={() => setOpen(true)}>
        Keys
      </button>
      {isOpen && (
        <Dialog title="Keyboard" onClose={() => setOpen(false)}>
          <dl class="facts">
            {HELP.map(([keys, meaning]) => (
              <div key={keys}>
                <dt>
                  <kbd>{keys}</kbd>
                </dt>
                <dd>{meaning}</dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </>
  );
}
