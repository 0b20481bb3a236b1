// The address bar holds the view, so that every view is a link.

import { useEffect, useState } from "preact/hooks";

export function go(to: string, replace = false): void {
  history[replace ? "replaceState" : "pushState"](null, "", to);
  dispatchEvent(new PopStateEvent("popstate"));
}

export function setParameter(name: string, value: string): void {
  const url = new URL(location.href);
  if (value) url.searchParams.set(name, value);
  else url.searchParams.delete(name);
  go(url.pathname + url.search, true);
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
  useEffect(() => {
    const update = () => setAddress(new URL(location.href));
    addEventListener("popstate", update);
    addEventListener("click", followLink);
    return () => {
      removeEventListener("popstate", update);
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
