// Keyboard shortcuts.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { go } from "./router";
import { Dialog } from "./ui";

const PLACES: Record<string, string> = { f: "/", d: "/graph", t: "/terminals" };
const HELP = [
  ["/", "Search"],
  ["j  k", "Next and previous object"],
  ["Enter", "Open it"],
  ["g f", "Fleet"],
  ["g d", "Dependencies"],
  ["g t", "Terminals"],
  ["Ctrl+Shift+L", "Leave a shell's keyboard"],
  ["?", "This list"],
];

/** Calls `pressed` for keys that are not being typed into something. It returns whether it took one. */
export function useKeys(pressed: (key: string) => boolean): void {
  const latest = useRef(pressed);
  latest.current = pressed;
  useEffect(() => {
    const listen = (event: KeyboardEvent) => {
      const isTyping =
        event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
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
