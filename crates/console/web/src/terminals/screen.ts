// xterm.js, under the page's content security policy.

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

// xterm.js makes style sheets as it goes, and has no setting for their nonce.
const nonce = document.querySelector<HTMLElement>("link[rel=stylesheet]")?.nonce;
const create = document.createElement.bind(document);
document.createElement = (name: string, options?: ElementCreationOptions) => {
  const element = create(name, options);
  if (name === "style") element.nonce = nonce ?? "";
  return element;
};

/** A screen that fills `parent`, and follows its size. */
export function openScreen(
  parent: HTMLElement,
  disableStdin: boolean,
): { screen: Terminal; dispose(): void } {
  const screen = new Terminal({
    disableStdin,
    fontFamily: getComputedStyle(parent).fontFamily,
    fontSize: 14,
    scrollback: 5000,
    theme: { background: "#0d1214", foreground: "#d9e2e1", cursor: "#4fd1b9" },
    // A program's output must not be able to offer a link.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  screen.loadAddon(fit);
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
    dispose() {
      sizes.disconnect();
      screen.dispose();
    },
  };
}
