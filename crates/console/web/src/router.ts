// The address bar holds the view, so that every view is a link.

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { type Place, presentPlace, returnTo } from "./focus";

/** What the browser keeps with each step of its history. */
interface Step {
  key: number;
  place?: Place;
  /** The parameter whose typing has made this step. */
  typed?: string;
}

/** By each step's key. Once Back is heard of, it is too late to write into the step that was left. */
const places = new Map<number, Place>();
let step: Step = history.state ?? { key: Math.random() };

function keepPlace(): void {
  places.set(step.key, presentPlace());
  history.replaceState({ ...step, place: places.get(step.key) }, "");
}

function move(to: string, replace: boolean, typed?: string): void {
  const { pathname } = location;
  if (!replace) keepPlace();
  step = { key: replace ? step.key : Math.random(), typed };
  history[replace ? "replaceState" : "pushState"](step, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
  if (location.pathname !== pathname) returnTo({ scroll: 0 });
}

export function go(to: string, replace = false): void {
  move(to, replace || to === location.pathname + location.search);
}

/** The present address, with one parameter changed. An empty value removes it. */
export function withParameter(name: string, value: string): string {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  return url.pathname + url.search;
}

/** Leaves no step in the history. */
export function setParameter(name: string, value: string): void {
  move(withParameter(name, value), true);
}

/** A choice that Back undoes. All that is typed into one field is one step. */
export function chooseParameter(name: string, value: string, isTyped = false): void {
  move(withParameter(name, value), isTyped && step.typed === name, isTyped ? name : undefined);
}

function travel({ isTrusted, state }: PopStateEvent): void {
  if (!isTrusted) return;
  places.set(step.key, presentPlace());
  step = state ?? { key: Math.random() };
  returnTo(places.get(step.key) ?? step.place ?? { scroll: 0 });
}

function followLink(event: MouseEvent): void {
  const link = (event.target as Element).closest("a");
  const to = link?.getAttribute("href");
  const isPlain = event.button === 0 && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (isPlain && to?.startsWith("/") && !to.startsWith("/auth/")) {
    event.preventDefault();
    go(to);
  }
}

export function useAddress(): URL {
  const [address, setAddress] = useState(() => new URL(location.href));
  useLayoutEffect(() => {
    const update = () => setAddress(new URL(location.href));
    // The browser would scroll before the page has its content.
    history.scrollRestoration = "manual";
    if (step.place) returnTo(step.place);
    addEventListener("popstate", travel);
    addEventListener("popstate", update);
    addEventListener("click", followLink);
    addEventListener("beforeunload", keepPlace);
    return () => {
      removeEventListener("popstate", travel);
      removeEventListener("popstate", update);
      removeEventListener("beforeunload", keepPlace);
      removeEventListener("click", followLink);
    };
  }, []);
  return address;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Nigari`;
  }, [title]);
}
