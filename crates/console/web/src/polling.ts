import { useEffect, useState } from "preact/hooks";
import { type Loaded, useGet } from "./api";

export type Polled<T> = Loaded<T> & { reload(): void };

/** Reads `path` again this long after each answer, so a slow server is never overtaken. `null` reads once. */
export function usePolled<T>(path: string, pauseMs: number | null): Polled<T> {
  const [version, setVersion] = useState(0);
  const { value, failure } = useGet<T>(path, version);
  useEffect(() => {
    if (pauseMs === null || !(value || failure)) return;
    const timer = setTimeout(() => setVersion((it) => it + 1), pauseMs);
    return () => clearTimeout(timer);
  }, [value, failure, pauseMs]);
  return { value, failure, reload: () => setVersion((it) => it + 1) };
}
