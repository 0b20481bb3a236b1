// xterm.js, under the page's content security policy.

import { FitAddon } from "@xterm/addon-fit";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { Terminal } from "@xterm/xterm";

const MAX_SIDE = 1000;

// xterm.js makes style sheets as it goes, and has no setting for their nonce.
const nonce = document.querySelector<HTMLElement>("link[rel=stylesheet]")?.nonce;
const create = document.createElement.bind(document);
document.createElement = (name: string, options?: ElementCreationOptions) => {
  const element = create(name, options);
  if (name === "style") element.nonce = nonce ?? "";
  return element;
};

/** A screen that fills `parent`, and follows its size until `fix` gives it somebody else's. */
export function openScreen(
  parent: HTMLElement,
  disableStdin: boolean,
  scrollback = 5000,
): { screen: Terminal; fix(columns: number, rows: number): void; dispose(): void } {
  const screen = new Terminal({
    allowProposedApi: true,
    disableStdin,
    fontFamily: getComputedStyle(parent).fontFamily,
    fontSize: 14,
    scrollback,
    theme: { background: "#0d1214", foreground: "#d9e2e1", cursor: "#4fd1b9" },
    // A program's output must not be able to offer a link.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  screen.loadAddon(fit);
  // Without this, emoji take one column here and two in the shell.
  screen.loadAddon(new Unicode11Addon());
  screen.unicode.activeVersion = "11";
  screen.open(parent);
  fit.fit();
  // Tab belongs to the shell, so people without a mouse need another way out.
  screen.attachCustomKeyEventHandler(({ ctrlKey, shiftKey, code }) => {
    const leaves = ctrlKey && shiftKey && code === "KeyL";
    if (leaves) screen.blur();
    return !leaves && !disableStdin;
  });
  const sizes = new ResizeObserver(() => fit.fit());
  sizes.observe(parent);
  return {
    screen,
    fix(columns, rows) {
      sizes.disconnect();
      screen.resize(Math.min(columns, MAX_SIDE), Math.min(rows, MAX_SIDE));
    },
    dispose() {
      sizes.disconnect();
      screen.dispose();
    },
  };
}
